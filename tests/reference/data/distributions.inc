/* Written by `make oracle-record`, with PyTorch 2.13.0. */
BEGIN_FAMILY(distributions)
CASE(0, "random_categorical:36", OK(tl_random_categorical(context, input(0), 0, NULL, output(0)));)
CASE(1, "random_categorical:39", OK(tl_random_categorical(context, input(0), 0, OPTIONS(tl_categorical_options, .top_k = 5), output(0)));)
CASE(2, "random_categorical:225", OK(tl_random_categorical(context, input(0), 0, OPTIONS(tl_categorical_options, .top_p = 0.31), output(0)));)
CASE(3, "random_categorical:46", OK(tl_random_categorical(context, input(0), 0, NULL, output(0)));)
CASE(4, "random_categorical:98", OK(tl_random_categorical(context, input(0), 0, OPTIONS(tl_categorical_options, .top_p = 1), output(0)));)
END_FAMILY(distributions)

/* Written by `make oracle-record`, with PyTorch 2.13.0. */
BEGIN_FAMILY(rmsprop)
CASE(0, "rmsprop:25", OK(tl_rmsprop_step(context, updated(0, input(0)), input(1), updated(1, input(2)), NULL, NULL, 0.1, OPTIONS(tl_rmsprop_options, .alpha = 0.0, .eps = 0.001, .momentum = 0, .weight_decay = 0, .flags = TL_RMSPROP_NO_DEFAULTS)));)
CASE(1, "rmsprop:27", OK(tl_rmsprop_step(context, updated(0, input(0)), input(1), updated(1, input(2)), NULL, NULL, 0.1, OPTIONS(tl_rmsprop_options, .momentum = 0, .weight_decay = 0, .flags = 0)));)
CASE(2, "rmsprop:31", OK(tl_rmsprop_step(context, updated(0, input(0)), input(1), updated(1, input(2)), updated(2, input(3)), NULL, 0, OPTIONS(tl_rmsprop_options, .momentum = 0, .weight_decay = 0.1, .flags = TL_RMSPROP_CENTERED)));)
CASE(3, "rmsprop:6", OK(tl_rmsprop_step(context, updated(0, input(0)), input(1), updated(1, input(2)), NULL, updated(2, input(3)), 0, OPTIONS(tl_rmsprop_options, .momentum = 0.9, .weight_decay = 0, .flags = 0)));)
CASE(4, "rmsprop:14", OK(tl_rmsprop_step(context, updated(0, input(0)), input(1), updated(1, input(2)), NULL, updated(2, input(3)), 0, OPTIONS(tl_rmsprop_options, .alpha = 0.0, .eps = 0.001, .momentum = 0.9, .weight_decay = 0, .flags = TL_RMSPROP_NO_DEFAULTS)));)
END_FAMILY(rmsprop)

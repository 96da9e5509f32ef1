/* The names of domains and operators. */
#include "runner/operator.h"

#include <stdio.h>

const char *tl_domain_name(tl_domain domain) {
    return domain == TL_DOMAIN_ONNX      ? ""
           : domain == TL_DOMAIN_TENLANE ? "tenlane"
                                         : "com.microsoft";
}

tl_text tl_operator_title(const char *domain, const char *type) {
    tl_text title;
    snprintf(title.text, sizeof title.text, "%.60s%s%.100s", domain, *domain ? "." : "", type);
    return title;
}

"""A made-up group or a repeated key ends a call early, so only one capability is sent them."""

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    if "/capabilities/" in case.path and not case.path.endswith("records.remove"):
        case.headers.pop("idempotency-key", None)
        if isinstance(case.body, dict):
            case.body = {key: it for key, it in case.body.items() if key not in ("txGroupId", "callId")}

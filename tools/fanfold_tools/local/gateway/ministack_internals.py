"""The only module that imports MiniStack. It lists each name that the gateway uses or replaces.

Most of them are private, which is why MiniStack's version is pinned. Replacing a name that no
longer exists would have no effect and raise no error, so they are all checked at the start.
"""

from importlib import import_module
from importlib.metadata import version
from typing import Any


def _checked(module: str, names: str) -> Any:
    found = import_module(f"ministack.{module}")
    if missing := [name for name in names.split() if not hasattr(found, name)]:
        raise ImportError(
            f"The local stack needs ministack.{module}.{missing[0]}, which MiniStack "
            f"{version('ministack')} does not have. Install the version that fanfold pins: "
            "pip install 'pulumi-fanfold[local]'"
        )
    return found


app = _checked(
    "app",
    """SERVICE_HANDLERS _MAIN_LOOP _read_request_body _send_response app extract_access_key_id
    pin_request_origin""",
)
cloudwatch = _checked("services.cloudwatch", "record_metric")
cloudwatch_logs = _checked(
    "services.cloudwatch_logs",
    """_append_log_events _create_log_group _create_log_stream _filter_log_events _log_groups
    json_response""",
)
dynamodb = _checked(
    "services.dynamodb",
    """_batch_get_item _batch_write_item _condition_syntax_error _delete_item _get_item
    _item_size_bytes _paginate_evaluated_items _put_item _query _scan _tokenize
    _transact_get_items _transact_write_items _update_item stream_end_position
    stream_records_since""",
)
dynamodb_streams = _checked("services.dynamodb_streams", "_decode_iterator")
eventbridge = _checked(
    "services.eventbridge",
    """_compiled_pattern _dispatch_event _event_bus_policies _event_buses _invoke_target
    _matches_detail _pattern_event_view _put_events _put_permission _render_input_template
    _tick_scheduled_rules json_response""",
)
iam = _checked("services.iam", "_roles")
iam_actions = _checked("core.iam_actions", "extract_iam_action extract_resource_arn")
iam_evaluator = _checked(
    "core.iam_evaluator",
    """EvalContext _gather_role_policies _permissions_boundary _resource_policy
    combine_resource_policy enforce evaluate evaluate_resource_policy pin_request_origin
    pin_signed_body pin_signed_request resolve_caller_identity""",
)
lambda_runtime = _checked("core.lambda_runtime", "execution_credentials")
lambda_svc = _checked(
    "services.lambda_svc",
    """_LAMBDA_STATE_TRANSITION_DELAY _create_function_url_config _dynamodb_stream_positions
    _ensure_poller _esms _extract_zip_preserving_mode _fetch_code_from_s3
    _function_url_cors_headers _function_urls _functions _get_func_record_for_ref
    _reserved_concurrency _resolve_layer_zip _sqs_message_attributes_to_camel_case
    _url_config_key invoke_async_with_retry""",
)
responses = _checked(
    "core.responses", "_service_model get_account_id get_region json_response request_scope"
)
s3 = _checked(
    "services.s3",
    """_bucket_notifications _ensure_bucket _error _fire_s3_event _fire_s3_event_async
    _get_object _next_event_sequencer _parse_range _put_object""",
)
scheduler = _checked("services.scheduler", "_schedule_arn _schedules _tick_schedules")
sns = _checked(
    "services.sns",
    """SnsPublishError _build_envelope _error _fanout _matches_filter_policy _prune_sns_dedup
    _resolve_message_for_protocol _topic_by_arn_any_scope publish_internal""",
)
sqs = _checked(
    "services.sqs",
    """_Err _HANDLERS _act_send_message _build_sys_attrs _ensure_msg_fields _get_q _prune_dedup
    _queue_by_arn _queue_url _queues""",
)
stepfunctions = _checked(
    "services.stepfunctions",
    """_ExecutionError _add_event _error_matches _evaluate_rule _executions
    _find_matching_retrier _invoke_resource _parse_jsonpath_tokens _resolve_params_obj
    _run_execution _run_sub_machine _start_execution _state_machines""",
)

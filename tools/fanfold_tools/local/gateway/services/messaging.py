"""Corrects SQS and SNS: sizes, subscriptions' permissions and dead-letter queues."""

import json
import time
from contextlib import suppress
from typing import Any

from fanfold_tools.local.gateway import journal
from fanfold_tools.local.gateway.delivery import deliver
from fanfold_tools.local.gateway.formats import Json, Refused, text_attributes
from fanfold_tools.local.gateway.ministack_internals import sns, sqs
from fanfold_tools.local.gateway.permissions import Actor
from fanfold_tools.local.gateway.work import lineage, on_loop
from fanfold_tools.testing.aws_rules import message_size

RAW_ATTRIBUTE_LIMIT = 10
_send_message = sqs._act_send_message


def install() -> None:
    sqs._act_send_message = sqs._HANDLERS["SendMessage"] = on_loop(send_message)
    sqs._prune_dedup = sns._prune_sns_dedup = forget_old_ids
    sns._fanout = on_loop(fan_out)


def send_message(request: Json, url: str) -> Any:
    queue = sqs._get_q(request.get("QueueUrl", url))
    limit = int(queue["attributes"]["MaximumMessageSize"])
    attributes = request.get("MessageAttributes") or {}
    if message_size(request.get("MessageBody", ""), attributes) > limit:
        raise sqs._Err("InvalidParameterValue", f"Message must be shorter than {limit} bytes.")
    if len(attributes) > RAW_ATTRIBUTE_LIMIT:
        raise sqs._Err("InvalidParameterValue", "A message can have at most 10 attributes.")
    if not 0 <= int(request.get("DelaySeconds") or 0) <= 900:
        raise sqs._Err("InvalidParameterValue", "DelaySeconds must be between 0 and 900.")
    before = len(queue["messages"])
    sent = _send_message(request, url)
    for message in queue["messages"][before:]:
        message["lineage"] = lineage.get()
        journal.note(queue["attributes"]["QueueArn"], message["body"])
    return sent


def forget_old_ids(holder: Json) -> None:
    # MiniStack copies the whole cache for each message. The oldest ids are at its front.
    cache, now = holder.setdefault("dedup_cache", {}), time.time()
    while cache and cache[oldest := next(iter(cache))]["expire"] <= now:
        del cache[oldest]


def fan_out(
    topic: str,
    message_id: str,
    message: str,
    subject: str,
    structure: str = "",
    attributes: Json | None = None,
    message_group_id: str = "",
    message_dedup_id: str = "",
) -> None:
    sender, attributes = Actor("sns", topic), attributes or {}
    journal.note(topic, message)
    order = {"MessageGroupId": message_group_id, "MessageDeduplicationId": message_dedup_id}
    for subscription in sns._topic_by_arn_any_scope(topic)["subscriptions"]:
        protocol, settings = subscription["protocol"], subscription["attributes"]
        text = sns._resolve_message_for_protocol(message, structure, protocol)
        if protocol not in ("sqs", "lambda"):
            continue
        if not sns._matches_filter_policy(subscription, attributes, text):
            continue
        raw = settings.get("RawMessageDelivery") == "true"
        body, carried = text, attributes
        if not raw:
            envelope = json.loads(
                sns._build_envelope(topic, message_id, text, subject, attributes, False)
            )
            body, carried = json.dumps(envelope, ensure_ascii=False), {}
        try:
            payload = _event(subscription, body) if protocol == "lambda" else body
            deliver(sender, subscription["endpoint"], payload, MessageAttributes=carried, **order)
        except Refused as error:
            if policy := settings.get("RedrivePolicy"):
                why = text_attributes(
                    RequestID=message_id, ErrorCode=error.code, ErrorMessage=str(error)
                )
                kept = dict([*why.items(), *carried.items()][:RAW_ATTRIBUTE_LIMIT])
                queue = json.loads(policy)["deadLetterTargetArn"]
                with suppress(Refused):
                    deliver(sender, queue, body, MessageAttributes=kept, **order)


def _event(subscription: Json, envelope: str) -> str:
    notification = {"Subject": None, "MessageAttributes": {}, **json.loads(envelope)}
    for attribute in notification["MessageAttributes"].values():
        if not attribute["Type"].startswith("Binary"):
            attribute["Type"] = "String"  # Lambda is not told of numbers and lists
    for key in ("SigningCert", "Unsubscribe"):
        notification[f"{key}Url"] = notification.pop(f"{key}URL")
    record = {
        "EventSource": "aws:sns",
        "EventVersion": "1.0",
        "EventSubscriptionArn": subscription["arn"],
        "Sns": notification,
    }
    return json.dumps({"Records": [record]}, ensure_ascii=False)

"""Two flows of a shop.

Each day's European orders are shipped, one at a time for each customer, and large ones are audited.

A checkout reserves stock and charges a card. If the card is declined, it is not tried again, and
the stock is released. A customer who has paid gets a survey three days later.
"""

import pulumi
import pulumi_aws as aws

import pulumi_fanfold as ff

# A stand-in for a shop: each day, it publishes a few orders to its topic.
shop = ff.SprayFanout(
    "shop",
    load="app/orders.samples",
    attributes={"region": "region"},
    triggers=[ff.Schedule("rate(1 day)")],
)

ff.BufferedWorker(
    "shipping",
    worker="app/orders.ship",
    fifo=True,
    group_by="customer",
    triggers=[ff.Topic(shop.topic, filter={"region": ["eu"]})],
)

audit = ff.BufferedWorker("audit", worker="app/orders.audit")
large = ff.Route(
    {"detail": {"total": [{"numeric": [">=", 1000]}]}},
    to=audit,
    transform={"order": "$.detail.id", "total": "$.detail.total"},
)
ff.EventRouter("router", routes={"large": large}, triggers=[ff.Topic(shop.topic)])

reservations = aws.dynamodb.Table(
    "reservations",
    billing_mode="PAY_PER_REQUEST",
    hash_key="order",
    attributes=[{"name": "order", "type": "S"}],
)
pulumi.export("reservations", reservations.name)


def with_stock(path: str) -> ff.Handler:
    return ff.Handler(
        path, env={"RESERVATIONS": reservations.name}, grants=[ff.write(reservations)]
    )


survey = ff.Delay("survey", "3d", to=ff.BufferedWorker("mail", "app/checkout.survey"))
ff.ComposablePipeline(
    "checkout",
    steps={"reserve": with_stock("app/checkout.reserve"), "charge": "app/checkout.charge"},
    never_retry=["CardDeclined"],
    on_error=with_stock("app/checkout.release"),
    to=survey,
)

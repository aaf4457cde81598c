"""Each day's orders are priced and added up, and each sale is recorded in PostgreSQL."""

import pulumi
import pulumi_aws as aws

import pulumi_fanfold as ff

# The team's network already exists. Its private subnets reach AWS through a NAT gateway.
vpc = aws.ec2.get_vpc(tags={"Name": "main"})
subnets = aws.ec2.get_subnets(
    filters=[{"name": "vpc-id", "values": [vpc.id]}], tags={"Tier": "private"}
)
clients = aws.ec2.SecurityGroup(
    "sales-clients",
    vpc_id=vpc.id,
    egress=[{"protocol": "-1", "from_port": 0, "to_port": 0, "cidr_blocks": ["0.0.0.0/0"]}],
)
server = aws.ec2.SecurityGroup(
    "sales-server",
    vpc_id=vpc.id,
    ingress=[
        {"protocol": "tcp", "from_port": 5432, "to_port": 5432, "security_groups": [clients.id]}
    ],
)
database = aws.rds.Instance(
    "sales-db",
    engine="postgres",
    instance_class="db.t4g.micro",
    allocated_storage=20,
    storage_encrypted=True,
    db_name="shop",
    username="shop",
    manage_master_user_password=True,
    iam_database_authentication_enabled=True,
    db_subnet_group_name=aws.rds.SubnetGroup("sales-subnets", subnet_ids=subnets.ids).name,
    vpc_security_group_ids=[server.id],
    final_snapshot_identifier="sales-final",
)


def recorder() -> ff.BufferedWorker:
    user = pulumi.Output.format(
        "arn:aws:rds-db:{}:{}:dbuser:{}/recorder",
        database.region,
        aws.get_caller_identity().account_id,
        database.resource_id,
    )
    handler = ff.Handler(
        "src/shop/handlers/sales.record",
        env={"DB_HOST": database.address, "DB_PORT": database.port.apply(str)},
        grants=[ff.allow("rds-db:connect", user)],
        vpc={"subnet_ids": subnets.ids, "security_group_ids": [clients.id]},
    )
    # Each invocation holds one connection, so this also limits the database's connections.
    return ff.BufferedWorker("sales", handler, concurrency=5)


takings = ff.Reducer("takings", ff.All(), handler="src/shop/handlers/orders.add_up")
ff.SprayFanout(
    "orders",
    load="src/shop/handlers/orders.todays",
    worker="src/shop/handlers/orders.price",
    to=[takings, recorder()] if pulumi.Config().get_bool("record_sales") else takings,
    triggers=[ff.Schedule("rate(1 day)")],
)

pulumi.export("database", database.endpoint)

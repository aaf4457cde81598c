import os
from contextlib import closing

import boto3
from pg8000.native import Connection  # type: ignore
from shop_models import Sale

USER = "recorder"
# A message can arrive twice, so a second insert must change nothing.
INSERT = "INSERT INTO sales VALUES (:order_id, :cents) ON CONFLICT (order_id) DO NOTHING"


def record(sale: Sale) -> None:
    host, port = os.environ["DB_HOST"], int(os.environ["DB_PORT"])
    # The token is signed here, with no call to AWS.
    token = boto3.client("rds").generate_db_auth_token(host, port, USER)
    with closing(Connection(USER, host, "shop", port, token, timeout=10)) as database:
        database.run(INSERT, **sale.model_dump())

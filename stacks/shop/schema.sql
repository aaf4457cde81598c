CREATE TABLE sales (order_id text PRIMARY KEY, cents bigint NOT NULL);
CREATE USER recorder;
GRANT INSERT, SELECT ON sales TO recorder;
-- On RDS, also let it sign in through IAM:
-- GRANT rds_iam TO recorder;

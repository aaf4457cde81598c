"""Recipes for roles, policies, keys, secrets and parameters."""

from botocore.exceptions import ClientError

from fanfold_tools.local.creation import Creation, Recipe, one_call


def role(c: Creation) -> None:
    keys = """assumeRolePolicyDocument=assumeRolePolicy description path permissionsBoundary
        maxSessionDuration"""
    name = c.name()
    if boundary := c.left.get("permissionsBoundary"):
        try:
            c.call("iam.get_policy", policyArn=boundary)
        except ClientError:  # a company's boundary is usually made outside the program
            c.resource.unapplied.append(f"the boundary {c.take('permissionsBoundary')}")
    c.call("iam.create_role", keys, roleName=name, tags=c.tags())
    for arn in c.take("managedPolicyArns", []):
        c.call("iam.attach_role_policy", roleName=name, policyArn=arn)
    for each in c.take("inlinePolicies", []):
        policy = {"policyName": each["name"], "policyDocument": each["policy"]}
        c.call("iam.put_role_policy", roleName=name, **policy)


def secret(c: Creation) -> None:
    keys = "description kmsKeyId"
    arn = c.call("secretsmanager.create_secret", keys, name=c.name(), tags=c.tags())["ARN"]
    c.outputs |= {"id": arn, "arn": arn}


def key(c: Creation) -> None:
    keys = "description keyUsage policy"
    made = c.call("kms.create_key", keys, tags=c.tags())["KeyMetadata"]
    c.outputs |= {"id": made["KeyId"], "keyId": made["KeyId"], "arn": made["Arn"]}
    if c.take("enableKeyRotation"):
        c.call("kms.enable_key_rotation", keyId=made["KeyId"])


RECIPES: dict[str, Recipe] = {
    "iam:Policy": one_call(
        "iam.create_policy", "policyDocument=policy description path", name="policyName", tags=True
    ),
    "iam:Role": role,
    "iam:RolePolicy": one_call(
        "iam.put_role_policy", "roleName=role policyDocument=policy", name="policyName"
    ),
    "iam:RolePolicyAttachment": one_call("iam.attach_role_policy", "roleName=role policyArn"),
    "kms:Alias": one_call("kms.create_alias", "targetKeyId", name="aliasName"),
    "kms:Key": key,
    "secretsmanager:Secret": secret,
    "secretsmanager:SecretVersion": one_call(
        "secretsmanager.put_secret_value", "secretId secretString versionStages"
    ),
    "ssm:Parameter": one_call(
        "ssm.put_parameter",
        "type value value=insecureValue description tier dataType keyId",
        name="name",
        tags=True,
    ),
}

"""Parameter Store, through which an operator finds the components."""

from fanfold_tools.memory.blueprint import Blueprint, Caller, Json
from fanfold_tools.memory.errors import AwsError


class SSM:
    def __init__(self) -> None:
        self._values: dict[str, str] = {}

    def deploy(self, blueprint: Blueprint) -> None:
        for each in blueprint.of_kind("ssm:Parameter"):
            self._values[each["name"]] = each.get("value") or each.get("insecureValue", "")

    def remove(self, blueprint: Blueprint) -> None:
        for each in blueprint.of_kind("ssm:Parameter"):
            self._values.pop(each["name"], None)

    def get_parameter(self, caller: Caller, Name: str, WithDecryption: bool = False) -> Json:
        if Name not in self._values:
            raise AwsError("ParameterNotFound", Name)
        return {"Parameter": {"Name": Name, "Value": self._values[Name]}}

    def get_parameters_by_path(
        self, caller: Caller, Path: str, Recursive: bool = False, WithDecryption: bool = False
    ) -> Json:
        folder = Path.rstrip("/") + "/"
        found = [
            {"Name": name, "Value": value}
            for name, value in self._values.items()
            if name.startswith(folder) and (Recursive or "/" not in name[len(folder) :])
        ]
        return {"Parameters": found}

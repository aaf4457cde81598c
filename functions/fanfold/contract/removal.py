"""How a component's keeper learns that an update is about to delete the component.

Each component has a removal check: an `aws.lambda_.Invocation`, whose input is
`{"removal": [work, …]}`. The provider sends that to the keeper when it creates, changes or deletes
the check, and adds `{"tf": {"action": …, "prev_input": …}}`.
"""

from fanfold.contract.storage import DATA

REMOVAL = "removal"
WAIVE = "waive"
"""An event with this key says that the program has checked the removal, so the keeper need not."""
WAIVER_KEY = f"{DATA}fanfold-waiver.json"
WAIVER_SECONDS = 30 * 60

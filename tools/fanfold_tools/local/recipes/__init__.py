"""How each emulated type of resource is created, by the same API calls as on AWS."""

from fanfold_tools.local.recipes import buckets, functions, messaging, monitoring, security, tables

RECIPES = {
    kind: recipe
    for module in (buckets, functions, messaging, monitoring, security, tables)
    for kind, recipe in module.RECIPES.items()
}

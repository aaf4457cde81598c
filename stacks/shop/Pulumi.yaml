name: shop
description: A shop's orders, priced and recorded, in a project laid out as a team would lay it out
runtime:
  name: python
  options:
    virtualenv: ../../.venv

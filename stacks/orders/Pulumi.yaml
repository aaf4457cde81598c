name: orders
description: Orders that are shipped and audited, and a checkout with a survey three days later
runtime:
  name: python
  options:
    virtualenv: ../../.venv

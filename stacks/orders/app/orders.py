from typing import Any


def samples(event: Any) -> list[dict[str, Any]]:
    return [
        {"id": "A-1", "customer": "c-17", "region": "eu", "total": 40},
        {"id": "A-2", "customer": "c-52", "region": "us", "total": 2500},
        {"id": "A-3", "customer": "c-17", "region": "eu", "total": 1200},
        {"id": "A-4", "customer": "c-90", "region": "us", "total": 15},
    ]


def ship(order: dict[str, Any]) -> None:
    print(f"Shipping {order['id']} to {order['customer']}")


def audit(entry: dict[str, Any]) -> None:
    print(f"Auditing {entry['order']}, worth {entry['total']}")

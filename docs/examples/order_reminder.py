"""An order and its follow-up reminder are stored in one transaction: both, or neither."""

import sqlite3
import tempfile
from contextlib import closing
from datetime import timedelta

from schedule_core import ScheduleRegistry


def place_order(shop, reg, item, *, card_works):
    with shop:  # commits, or rolls back if the block raises
        order = shop.execute("INSERT INTO orders (item) VALUES (?)", [item]).lastrowid
        reg.create(f"ask how the {item} was", after=timedelta(days=7), payload={"order": order}, connection=shop)
        if not card_works:
            raise ValueError("the card was declined")


with (
    tempfile.TemporaryDirectory() as folder,
    ScheduleRegistry(f"{folder}/shop.db") as reg,  # its tables live beside the application's
    closing(sqlite3.connect(f"{folder}/shop.db")) as shop,
):
    shop.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT)")
    place_order(shop, reg, "teapot", card_works=True)
    try:
        place_order(shop, reg, "piano", card_works=False)
    except ValueError as error:
        print(f"No piano: {error}.")

    print("Orders:", shop.execute("SELECT id, item FROM orders").fetchall())
    print("Reminders:", [(rec.prompt, rec.payload) for rec in reg.list()])

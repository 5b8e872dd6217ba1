"""A shop's background work, on FastAPI and SQLAlchemy. Every web worker also runs tasks.

    export SHOP_DB=postgresql:///shop     # or the path of a SQLite file
    export SHOP_SERVICES=...              # the URL of your mail, billing, search and partner services
    python shop.py                        # makes the table
    uvicorn shop:api --workers 3

The schedules are in the shop's own database, so a change and the work that follows from it are committed together.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from datetime import datetime
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import httpx2
from fastapi import Depends, FastAPI, HTTPException
from pydantic import AwareDatetime, BaseModel
from sqlalchemy import DateTime
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from schedule_core import InputError
from schedule_core.tasks import GiveUp, Retry, Scheduler, current_run

DB, SERVICES = os.environ["SHOP_DB"], os.environ["SHOP_SERVICES"]

if "://" in DB:
    engine = create_async_engine(DB.replace("://", "+psycopg://", 1))
else:
    engine = create_async_engine(f"sqlite+aiosqlite:///{DB}", connect_args={"timeout": 30})
services = httpx2.AsyncClient(base_url=SERVICES)
app = Scheduler(DB, name="shop")
api = FastAPI(lifespan=app.lifespan)


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    trial_ends: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))


# The tasks


def once() -> dict[str, str]:
    """A crash can repeat a run. With this header, the other side can tell."""
    run = current_run()
    return {"Idempotency-Key": f"{run.id}@{run.occurrence_at.isoformat()}"}


async def call(path: str, **body: object) -> None:
    (await services.post(path, json=body, headers=once())).raise_for_status()


@app.task
async def trial_mail(user: int) -> None:
    await call("/mail/trial", user=user)


@app.task(backoff=["2s", "10s", "1m", "1h"])
async def webhook(order: UUID, amount: Decimal) -> None:
    response = await services.post("/webhook", json={"order": str(order), "amount": str(amount)}, headers=once())
    if response.is_error and "Retry-After" in response.headers:
        raise Retry(response.reason_phrase, after=response.headers["Retry-After"])
    if response.is_client_error and response.status_code not in (408, 429):
        raise GiveUp(f"the partner answered {response.status_code}")
    response.raise_for_status()


# The provider allows two calls at a time, however many workers we have.
@app.task(limit=2, backoff="2s", max_attempts=100)
async def geocode(user: int) -> None:
    await call("/geocode", user=user)


@app.task(cron="0 2 * * *", time_zone="UTC", catch_up="all")
def billing() -> None:
    day = current_run().occurrence_at.date()
    httpx2.post(f"{SERVICES}/bill", json={"day": day.isoformat()}, headers=once()).raise_for_status()


@app.task(spread="30m")
async def digest(user: int) -> None:
    await call("/mail/digest", user=user)


@app.task(debounce="5s")
async def reindex(product: int, title: str) -> None:
    await call("/search", product=product, title=title)


@app.task(every="30s", max_attempts=1)  # the next poll is as good as a retry
async def poll_payments() -> None:
    await call("/payments")


# The routes


async def transaction() -> AsyncIterator[AsyncSession]:
    async with AsyncSession(engine) as session, session.begin():
        yield session


Session = Annotated[AsyncSession, Depends(transaction, scope="function")]  # it commits before the answer is sent


class Trial(BaseModel):
    ends: AwareDatetime
    card: str


class Subscriber(BaseModel):
    user: int
    zone: str


@api.put("/users/{user}/trial")
async def start_or_move_trial(user: int, trial: Trial, session: Session) -> None:
    await session.merge(User(id=user, trial_ends=trial.ends))
    await trial_mail.using(at=trial.ends, key=f"trial:{user}", connection=session).aenqueue(user)
    if trial.card == "declined":
        raise HTTPException(402)  # neither the user nor the mail is kept


@api.delete("/users/{user}/trial")
async def cancel_trial(user: int, session: Session) -> None:
    await session.merge(User(id=user, trial_ends=None))
    await app.async_registry.delete(f"trial:{user}", connection=session)


@api.post("/digests")
async def subscribe(subscribers: list[Subscriber], session: Session) -> None:
    for each in subscribers:
        daily = digest.using(cron="0 9 * * *", time_zone=each.zone, key=f"digest:{each.user}", connection=session)
        try:
            await daily.aenqueue(each.user)
        except InputError as error:
            raise HTTPException(422, str(error)) from None


@api.post("/orders/{order}")
async def order_paid(order: UUID, amount: Decimal) -> None:
    await webhook.aenqueue(order, amount)


@api.post("/users/{user}/address")
async def address_changed(user: int) -> None:
    await geocode.aenqueue(user)


@api.put("/products/{product}")
async def edit_product(product: int, title: str) -> None:
    await reindex.using(key=f"product:{product}").aenqueue(product, title)


async def make_tables() -> None:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    await engine.dispose()


if __name__ == "__main__":
    asyncio.run(make_tables())

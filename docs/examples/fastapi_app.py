"""Every web worker declares the same cron job at start-up, and each occurrence runs in only one of them.

Run it with `uvicorn fastapi_app:app --workers 3`, then `curl -X POST localhost:8000/report`.
"""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI

from schedule_core import AsyncScheduleRegistry


async def execute(rec):
    print(f"process {os.getpid()} sends the {rec.prompt} for {rec.occurrence_at}", flush=True)


schedules = AsyncScheduleRegistry("schedules.db", executor=execute)


@asynccontextmanager
async def lifespan(app):
    async with schedules:
        await schedules.create("report", key="report", cron="0 9 * * MON-FRI", time_zone="Europe/Berlin")
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/report")
async def next_report():
    rec = await schedules.get("report")
    return {"next": rec.scheduled_at, "sent": rec.dispatch_count}


@app.post("/report", status_code=202)
async def send_report_now():
    await schedules.run_now("report")

import json
import os

SECRET_KEY = "for tests"
TIME_ZONE = "Asia/Tokyo"
INSTALLED_APPS = ["schedule_core.django", "django.contrib.contenttypes", "shop"]
TASKS = {"default": {"BACKEND": "schedule_core.django.Backend", "QUEUES": ["default", "mail"]}}

globals().update(json.loads(os.environ["SETTINGS"]))

"""A real server on a free loopback port, and a plain client for it."""

import html
import re
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.cookies import SimpleCookie
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import uvicorn

from schedule_core.web.server import listen


class Answer(NamedTuple):
    status: int
    headers: dict
    body: str

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.body)).split())

    @property
    def ids(self):
        """Of the rows in a list of schedules."""
        return re.findall(r'<tr id="(sch-\d+)"', self.body)

    def link(self, text):
        found = re.search(rf'href="([^"]*)"[^>]*>{text}', self.body)
        return found and html.unescape(found[1])


class Client:
    """It keeps cookies, and follows no redirect by itself. Paths are whole, with any prefix."""

    def __init__(self, url):
        self.url, self.cookies = url, {}

    def send(self, method, path, form=None, **headers):
        usual = {"accept": "text/html", "cookie": "; ".join(f"{name}={value}" for name, value in self.cookies.items())}
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=60)) as connection:
            given = {name: value for name, value in (usual | headers).items() if value is not None}
            connection.request(method, path, form and urlencode(form), given)
            response = connection.getresponse()
            for line in response.headers.get_all("set-cookie", []):
                self.cookies |= {name: morsel.value for name, morsel in SimpleCookie(line).items()}
            return Answer(response.status, response.headers, response.read().decode())

    def get(self, path, **headers):
        return self.send("GET", path, **headers)

    def act(self, path, **form):
        """Send a form as a browser would. Returns the page that it leads to."""
        self.get("/runs")
        answer = self.send("POST", path, {"csrf": self.cookies["schedule_core_csrf"], **form}, origin=self.url)
        return self.get(answer.headers["location"]) if answer.status == 303 else answer


@contextmanager
def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", access_log=False))
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield Client(f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            server.should_exit = True
            thread.join()

"""Middleware for the Prefect server: a check of `Host` and `Origin`, and a route for run reports."""

import secrets
from collections.abc import Iterable

import httpx
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from jlspcadl.flows.runtime.internals import UI_PASSWORD_KEY

LOOPBACK_NAMES = ("127.0.0.1", "localhost")
REPORT_LABELS = ("jlspcadl.store", "jlspcadl.run")
REPORT_HEADER = "x-jlspcadl-reports"
# The sandbox isolates a report from the UI's origin, whose `localStorage` contains the password.
_REPORT_HEADERS = {"content-security-policy": "sandbox allow-scripts", "cache-control": "no-store"}
_DOWNLOAD_HEADERS = {"content-disposition": "attachment", "cache-control": "no-store"}
_FORBIDDEN_MESSAGE = "Host or Origin not allowed. Add a proxy's URL to PREFECT_SERVER_CORS_ALLOWED_ORIGINS.\n"
_TICKET_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Report</title>
<p id="status">Opening the report.</p><p><a id="report">The report</a> · <a href="/">The Prefect UI</a></p>
<script type="module">
const [, , run, name] = location.pathname.split("/");
const directory = document.getElementById("report").href = `/reports/${run}/`;
if (name) document.getElementById("status").textContent = `Downloading ${name}.`;
const headers = {Authorization: `Basic ${localStorage.getItem("KEY")}`};
const response = await fetch(location.pathname, {method: "POST", headers});
const text = await response.text();
if (response.ok) location.replace(`${directory}${name ?? ""}?ticket=${text}${location.hash}`);
else document.getElementById("status").textContent = text;
</script></html>""".replace("KEY", UI_PASSWORD_KEY)


def guard_origins(app: ASGIApp, allowed_origins: Iterable[str]) -> ASGIApp:
    """Allow loopback requests that are same-origin or have no origin, and those from `allowed_origins`."""
    origins = {origin.strip().rstrip("/").lower() for origin in allowed_origins if "://" in origin}
    hosts = {origin.partition("://")[2] for origin in origins}

    def is_allowed(connection: HTTPConnection) -> bool:
        host = connection.headers.get("host", "").lower()
        origin = connection.headers.get("origin")
        # Any port is allowed, since an SSH tunnel may use a different one.
        is_known_host = host.partition(":")[0] in LOOPBACK_NAMES or host in hosts
        return is_known_host and (origin is None or origin.lower() in {f"http://{host}", *origins})

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or is_allowed(HTTPConnection(scope)):
            return await app(scope, receive, send)
        forbidden = PlainTextResponse(_FORBIDDEN_MESSAGE, 403)
        return await (WebSocketClose() if scope["type"] == "websocket" else forbidden)(scope, receive, send)

    return handle_request


def add_report_route(app: ASGIApp) -> ASGIApp:
    """Serve reports. A link has no credentials; its page exchanges the password for a one-time ticket."""
    api = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1/api")
    tickets: dict[str, list[str]] = {}

    async def serve_report(request: Request) -> Response:
        if request.method == "POST":
            # Prefect's API checks the caller's credentials.
            credentials = [pair for pair in request.headers.raw if pair[0] == b"authorization"]
            response = await api.get(f"flow_runs/{request.path_params['flow_run']}", headers=credentials)
            if response.status_code == httpx.codes.UNAUTHORIZED:
                return PlainTextResponse("Sign in to the Prefect UI, then open this link again.\n", 401)
            labels = response.json().get("labels") or {}
            ticket = secrets.token_urlsafe()
            tickets[ticket] = [str(labels.get(name)) for name in REPORT_LABELS]
            return PlainTextResponse(ticket)
        if (location := tickets.pop(request.query_params.get("ticket", ""), None)) is None:
            return HTMLResponse(_TICKET_PAGE, headers={REPORT_HEADER: "1", "cache-control": "no-store"})
        from jlspcadl.report.files import PAGE_FILE, read_report  # NumPy would delay the server's start.

        store, run = location
        name = request.path_params["file"].removeprefix("/") or PAGE_FILE
        try:
            report = await run_in_threadpool(read_report, store, run, name)
        except OSError as error:
            return PlainTextResponse(f"The run's store cannot be read: {error}\n", 502)
        if not report:
            return PlainTextResponse("This run has no such report file, or it was deleted.\n", 404)
        if name == PAGE_FILE:
            return HTMLResponse(report, headers=_REPORT_HEADERS)
        return Response(report, headers=_DOWNLOAD_HEADERS, media_type="application/octet-stream")

    route = Route("/reports/{flow_run:uuid}{file:path}", serve_report, methods=["GET", "POST"])

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        await (route if route.matches(scope)[0] is Match.FULL else app)(scope, receive, send)

    return handle_request

"""A real JupyterLab on loopback, and a page that runs one cell in it."""

import contextlib
import json
import os
import re
import secrets
import subprocess
import sys
from typing import NamedTuple

import pytest

from orceval_nb.widgets.dashboard import GROUPS
from orceval_nb.widgets.kit.panel import PLACES
from tests.waiting import listening, until

QUIET = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
}

_EXECUTE = """(code) => new Promise((resolve) => {
    const future = jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({ code });
    future.onIOPub = ({ content }) => content.text?.includes("asleep") && resolve();
    future.done.then(({ content }) => resolve(content.traceback?.join("\\n")));
})"""


class Server(NamedTuple):
    url: str
    token: str
    root: object


@contextlib.contextmanager
def serve_lab(folder):
    """JupyterLab with settings of its own, serving `folder / "notebooks"`."""
    root, runtime, token = folder / "notebooks", folder / "runtime", secrets.token_hex(16)
    root.mkdir(parents=True, exist_ok=True)
    for plugin, settings in QUIET.items():
        path = folder / "settings" / (plugin.replace(":", "/") + ".jupyterlab-settings")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    places = {
        "JUPYTER_CONFIG_DIR": folder / "config",
        "JUPYTER_DATA_DIR": folder / "data",
        "JUPYTER_RUNTIME_DIR": runtime,
        "JUPYTERLAB_SETTINGS_DIR": folder / "settings",
        "JUPYTERLAB_WORKSPACES_DIR": folder / "layouts",
        "IPYTHONDIR": folder / "ipython",
    }
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        f"--ServerApp.root_dir={root}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    environment = os.environ | {name: str(path) for name, path in places.items()} | {"JUPYTER_TOKEN": token}
    log_path = folder / "lab.log"
    with log_path.open("w") as log, subprocess.Popen(command, env=environment, stdout=log, stderr=log) as lab:

        def details():
            assert lab.poll() is None, log_path.read_text()
            return next((path.read_text() for path in runtime.glob("jpserver-*.json")), None)

        try:
            until(lambda: (details() or "").endswith("}"))
            port = json.loads(details())["port"]
            until(lambda: listening(port))
            yield Server(f"http://127.0.0.1:{port}", token, root)
        finally:
            lab.terminate()


class Lab:
    """A 1,280-pixel page. `problems` has its console errors, and requests that would leave the machine."""

    def __init__(self, browser, server):
        self.server, self.problems = server, []
        self.context = browser.new_context(viewport={"width": 1280, "height": 1000}, reduced_motion="reduce")
        self.context.set_default_timeout(60_000)
        self.context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), self._refuse)
        self.page = self.context.new_page()
        self.page.on("pageerror", lambda fault: self.problems.append(f"uncaught: {fault.stack or fault}"))
        self.page.on("console", self._note)

    def _refuse(self, route):
        self.problems.append(f"request to {route.request.url}")
        route.abort()

    def _note(self, message):
        if message.type == "error":
            self.problems.append(f"console: {message.text} ({message.location['url']})")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, given]) => { await jupyterapp.commands.execute(name, given) }", [name, arguments]
        )

    def run(self, code):
        """Run `code` as the one cell of a new notebook, and give the widget that it displays."""
        self.notebook = self.server.root / f"{secrets.token_hex(4)}.ipynb"
        cell = {"cell_type": "code", "id": "a", "source": code, "outputs": [], "execution_count": None}
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        content = {"cells": [cell | {"metadata": {}}], "metadata": metadata}
        self.notebook.write_text(json.dumps(content | {"nbformat": 4, "nbformat_minor": 5}))
        self.page.goto(f"{self.server.url}/lab/tree/{self.notebook.name}?reset&token={self.server.token}")
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        self.command("notebook:run-all-cells")
        return self.output

    def execute(self, code):
        """Run more code in the kernel, after all that the page has sent."""
        assert self.page.evaluate(_EXECUTE, code) is None

    @contextlib.contextmanager
    def busy(self, code, meanwhile="pass"):
        """Run `code`, and then keep the kernel asleep in that cell, doing `meanwhile` ten times a second."""
        awake = self.server.root / secrets.token_hex(4)
        sleep = f"while not os.path.exists({str(awake)!r}):\n    time.sleep(0.1); {meanwhile}"
        self.execute(f"{code}\nimport os, time\nprint('asleep', flush=True)\n{sleep}")
        try:
            yield
        finally:
            awake.touch()

    @property
    def output(self):
        """The cell's outermost panel. If the cell raised, that is an assertion's message."""
        panel = self.page.locator(".jp-OutputArea .oe.jupyter-widgets")
        fault = self.page.locator(".jp-OutputArea .jp-RenderedText", has_text="Traceback")
        panel.or_(fault).first.wait_for()
        assert not fault.count(), fault.first.inner_text()
        return panel.first

    def go(self, place):
        """Open a place of the dashboard by mouse, such as "datasets": its group, and then its tab."""
        group = next(group for group, places in GROUPS.items() if place in places)
        for name in dict.fromkeys([group, PLACES[place][0]]):
            tab = self.output.locator(".oe-top").get_by_role("tab", name=name, exact=True)
            if tab.get_attribute("aria-selected") == "false":
                tab.click()
                tab.and_(self.page.locator("[aria-selected=true]")).wait_for()

    def theme(self, name):
        """Switch to "Light" or "Dark"."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(f"body[data-jp-theme-name='JupyterLab {name}']", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def cut_off(self):
        """The text of whatever sticks out of the panel's side without an ellipsis, or scrolls sideways."""
        return self.output.evaluate(
            """(panel) => [...panel.querySelectorAll("*")].filter((part) => {
                if (part.closest("svg")) return false;
                if (getComputedStyle(part.parentNode).textOverflow === "ellipsis") return false;
                const past = part.getBoundingClientRect().right - panel.getBoundingClientRect().right;
                return past > 1 || (part.matches(".oe-scroll") && part.scrollWidth > part.clientWidth + 1);
            }).map((part) => part.textContent.slice(0, 60))"""
        )

    def close(self):
        requests, headers = self.context.request, {"Authorization": f"token {self.server.token}"}
        self.page.close()
        for session in requests.get(f"{self.server.url}/api/sessions", headers=headers).json():
            requests.delete(f"{self.server.url}/api/sessions/{session['id']}", headers=headers)
        self.context.close()


@pytest.fixture(scope="session")
def lab_server(chromium, tmp_path_factory):
    with serve_lab(tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture
def lab(browser, lab_server):
    """A page in JupyterLab. The test fails on a console error, or a request that is not to loopback."""
    opened = Lab(browser, lab_server)
    yield opened
    problems = list(opened.problems)
    opened.close()
    assert problems == []

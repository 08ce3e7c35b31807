"""Drive a page in headless Chromium, with no driver: a script in the page reports through the DOM."""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

from tests.support import require

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1440,900",
]
HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const text = (selector) => all(selector).map((found) => found.textContent);
const type = (value) => Object.assign(all("#search")[0], { value }).dispatchEvent(new Event("input"));
const seen = {};
"""


def observe(page, steps, folder, fragment=""):
    """Run `steps` after the page's own script, and give what they put in `seen`."""
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    require(chromium, "Chromium is not on PATH")
    script = f"""{{ {HELPERS}
        try {{ {steps} }} catch (error) {{ seen.error = error.stack; }}
        document.body.replaceChildren("SEEN:" + encodeURIComponent(JSON.stringify(seen)));
    }}"""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = page.replace("script-src ", f"script-src 'sha256-{digest}' ", 1)
    path = folder / "page.html"
    path.write_text(page.replace("</body>", f"<script>{script}</script></body>"), encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    profile = f"--user-data-dir={folder / 'profile'}"
    command = [chromium, *FLAGS, *as_root, profile, "--dump-dom", path.as_uri() + fragment]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    seen = json.loads(unquote(re.search(r"<body>SEEN:([^<\s]*)", dumped)[1]))
    assert "error" not in seen, seen["error"]
    return seen

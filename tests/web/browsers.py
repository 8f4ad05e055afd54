"""Headless browsers that save their downloads in a given directory."""

import os
import shutil

import pytest
from selenium import webdriver

_CHROMIUM_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def _find_program(*names):
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test(f"{names[0]} must be on PATH")
    return path


def start_chromium(directory):
    options = webdriver.ChromeOptions()
    options.binary_location = _find_program("chromium", "chromium-browser")
    options.enable_bidi = True
    for flag in [*_CHROMIUM_FLAGS, f"--user-data-dir={directory / 'profile'}"]:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(directory)})
    return webdriver.Chrome(options, webdriver.ChromeService(_find_program("chromedriver")))


def start_firefox(directory):
    options = webdriver.FirefoxOptions()
    options.binary_location = _find_program("firefox-esr", "firefox")
    options.enable_bidi = True
    options.add_argument("--headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(directory))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    return webdriver.Firefox(options, webdriver.FirefoxService(_find_program("geckodriver")))

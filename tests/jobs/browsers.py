"""Chromium and Firefox, driven by Selenium. Neither can look up a host, so they stay on this machine."""

import os
import shutil
import sys
from pathlib import Path

import pytest

_PROGRAMS = {
    "chromium": (("chromium", "chromium-browser"), "chromedriver"),
    "firefox": (("firefox", "firefox-esr"), "geckodriver"),
}
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    # The rest only save CPU time, which the browser would spend on its own window.
    "--window-size=400,400",
    "--disable-extensions",
    "--disable-smooth-scrolling",
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,PreloadTopChromeWebUI,"
    "SpareRendererForSitePerProcess",
]
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    # The rest only save CPU time.
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.newtabpage.enabled": False,
    "layout.frame_rate": 10,
}


def launch(name):
    """Both programs are named outright, or Selenium would try to download them."""
    webdriver = pytest.importorskip("selenium.webdriver")
    browsers, driver = _PROGRAMS[name]
    program = next(filter(None, map(shutil.which, browsers)), None)
    if not program or not shutil.which(driver):
        pytest.skip(f"needs {name} and {driver}")
    options = webdriver.ChromeOptions() if name == "chromium" else webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = program, True
    options.add_argument("--headless")
    if name == "chromium":
        options.arguments.extend(_CHROMIUM_FLAGS)
        return webdriver.Chrome(options, webdriver.ChromeService(shutil.which(driver)))
    options.preferences.update(_FIREFOX_PREFERENCES)
    return webdriver.Firefox(options, webdriver.FirefoxService(shutil.which(driver)))


class Tab:
    """A browser's tab, on a phone's screen. Elements are named by CSS selectors."""

    def __init__(self, driver):
        self.driver, self.run, self.errors = driver, driver.execute_script, []
        driver.script.add_javascript_error_handler(self.errors.append)
        self.resize(375, 700)

    def resize(self, width, height):
        viewport = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)

    def open(self, page):
        self.driver.get(page if str(page).startswith("http") else Path(page).absolute().as_uri())

    def leave_and_go_back(self):
        Path("other.html").write_text("<!doctype html><title>Other</title>")
        self.open("other.html")
        self.driver.back()

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def each(self, selector, expression="each.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((each) => {expression})"
        return self.run(script, selector)

    def text(self, selector):
        return self.each(selector)[0]

    def set(self, selector, value):
        script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input', {bubbles: true}))"
        self.run(script, self.find(selector), value)

    def press(self, *keys):
        """By Selenium's names, such as TAB."""
        from selenium.webdriver import ActionChains, Keys

        ActionChains(self.driver).send_keys(*(getattr(Keys, key) for key in keys)).perform()

    def paste(self, selector):
        from selenium.webdriver import Keys

        self.find(selector).send_keys(Keys.COMMAND if sys.platform == "darwin" else Keys.CONTROL, "v")

    def focused(self):
        return self.driver.switch_to.active_element

    def wait(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        return WebDriverWait(self.driver, 60, poll_frequency=0.1).until(lambda _: condition())


@pytest.fixture(scope="module", params=_PROGRAMS)
def browser(request):
    """One for all the tests of a module, because a browser is slow to start."""
    with launch(request.param) as driver:
        yield Tab(driver)


@pytest.fixture
def tab(browser):
    """The page that a test leaves open must have raised no error, fit the screen, and fetched from no other place."""
    browser.errors.clear()
    yield browser
    assert not browser.errors
    assert browser.run("return document.documentElement.scrollWidth <= innerWidth")
    fetched = browser.run("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert [url for url in fetched if not url.startswith(("blob:", "data:", browser.driver.current_url))] == []

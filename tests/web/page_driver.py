"""A page object: the actions of a user, and what is visible."""

import io

import pandas as pd
from selenium.webdriver import ActionChains, Keys

from tests.web.samples import wait_until

_VISIBLE_MATCHES = "[...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())"


class PageDriver:
    def __init__(self, browser, download_directory):
        self.browser, self.download_directory = browser, download_directory
        browser.set_script_timeout(120)
        self.run_script = browser.execute_script

    def open_page(self, server):
        self.browser.get(server.url)
        self.wait_for_text("#form", "Predict")

    def set_width(self, width):
        """Resize the viewport. A desktop window cannot be as narrow as a phone, so use BiDi."""
        self.browser.browsing_context.set_viewport(
            context=self.browser.current_window_handle, viewport={"width": width, "height": 900}
        )
        wait_until(lambda: self.run_script("return innerWidth") == width)

    def get_texts(self, selector):
        """Return the text of each visible match."""
        return self.run_script(f"return {_VISIBLE_MATCHES}.map((e) => e.innerText ?? '')", selector)

    def get_boxes(self, selector):
        """Return the bounding rectangle of each visible match, relative to the viewport."""
        script = f"return {_VISIBLE_MATCHES}.map((e) => e.getBoundingClientRect().toJSON())"
        return self.run_script(script, selector)

    def get_column(self, number):
        """Return the first line of each cell of a column, numbered from 1."""
        return [text.split("\n")[0] for text in self.get_texts(f"#rows td:nth-child({number})")]

    def get_overflow(self, selector):
        """Return how many pixels of an element's width need scrolling."""
        script = (
            "const e = document.querySelector(arguments[0]); return e.scrollWidth - e.clientWidth"
        )
        return self.run_script(script, selector)

    def wait_for_text(self, selector, substring=""):
        wait_until(lambda: any(substring in text for text in self.get_texts(selector)))
        return " ".join(self.get_texts(selector))

    def find_element(self, selector):
        return self.browser.find_element("css selector", selector)

    def click_element(self, selector):
        self.find_element(selector).click()

    def press_keys(self, *keys):
        """Type the keys, and return the id or the text of the element that then has the focus."""
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()
        return self.run_script("const e = document.activeElement; return e.id || e.textContent")

    def choose_files(self, *paths):
        # WebDriver appends to the chosen files, whereas a user's dialog replaces them.
        self.run_script("document.getElementById('file').value = ''")
        self.find_element("#file").send_keys("\n".join(map(str, paths)))

    def submit_files(self, *paths):
        self.choose_files(*paths)
        self.click_element("#submit")

    def submit_input(self, text):
        self.run_script("const e = document.getElementById('input-0'); e.focus(); e.select()")
        self.press_keys(text, Keys.ENTER)

    def download_csv(self, selector="#download"):
        self.click_element(selector)
        path = self.download_directory / "predictions.csv"
        wait_until(lambda: path.exists() and path.stat().st_size)
        table = pd.read_csv(io.BytesIO(path.read_bytes()))
        path.unlink()
        return table

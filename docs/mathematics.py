"""A MkDocs hook that turns LaTeX into MathML, so that the site needs no script from elsewhere."""

import html
import logging
import re

from latex2mathml.converter import convert

FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
# The converter ignores "aligned", and stretches \lVert to the height of the whole formula.
SYNONYMS = {"{aligned}": "{split}", r"\lVert": r"\|", r"\rVert": r"\|"}
log = logging.getLogger("mkdocs.mathematics")


def on_page_content(content, page, **_):
    def as_mathml(match):
        tag, latex = match[1], html.unescape(match[2])
        for written, understood in SYNONYMS.items():
            latex = latex.replace(written, understood)
        mathml = convert(latex, display="block" if tag == "div" else "inline")
        # The converter passes on what it does not know. A warning fails the strict build.
        for command in re.findall(r"\\[A-Za-z]+", mathml):
            log.warning("%s: %s is not understood in %s", page.file.src_uri, command, latex)
        return f'<{tag} class="arithmatex">{mathml}</{tag}>'

    return FORMULA.sub(as_mathml, content)

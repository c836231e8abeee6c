"""Prints the public API of the library `offload`, from the pages that rustdoc wrote to a folder."""

import html
import pathlib
import re
import sys

DECLARATION = re.compile(
    r'<pre class="rust item-decl">(.*?)</pre>|<h[34] class="code-header">(.*?)</h[34]>', re.S
)
# Unstable auto traits, which no program can rely on.
UNSTABLE = re.compile(r"\b(Freeze|UnsafeUnpin|StructuralPartialEq) for\b")

for page in sorted(pathlib.Path(sys.argv[1]).glob("*.*.html")):
    if page.name == "trait.Pod.html":  # bytemuck's own
        print("pub use bytemuck::Pod")
        continue
    text = page.read_text().split('id="blanket-implementations"')[0]
    text = re.sub(r'<h2 id="deref-methods.*?(?=<h2 id="trait-impl)', "", text, flags=re.S)
    print(f"\n## {page.stem.replace('.', ' ')}")
    inside_trait_impl = False
    for match in DECLARATION.finditer(text):
        line = html.unescape(re.sub(r"<[^>]*>", "", match[match.lastindex].replace("<div", " <div")))
        line = " ".join(line.replace("ⓘ", "").split())
        if line.startswith("impl"):
            inside_trait_impl = " for " in line
        elif inside_trait_impl and not line.startswith("type "):
            continue
        if not UNSTABLE.search(line):
            print(line)

"""`make generate`: rewrites the generated files of the checkout that it is run in."""

from pathlib import Path

from deletionguard.install.generate import files

if not Path("charts/deletionguard/Chart.yaml").is_file():
    raise SystemExit("run this in the root of a DeletionGuard checkout")

for name, text in files().items():
    path = Path(name)
    if not path.is_file() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        print(f"wrote {name}")

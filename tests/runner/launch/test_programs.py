import pytest

from stanch._runner.launch.programs import Program


@pytest.mark.parametrize(
    ("line", "title"),
    [
        ("uvicorn shop.server:app --port 80", "shop.server:app"),
        ("gunicorn --bind localhost:80 --env admin:secret shop.server:app", "shop.server:app"),
        ("uvicorn installed:app", "uvicorn"),
        ("celery -A shop.server:app", "celery"),
    ],
)
def test_server_is_named_for_its_app_and_never_for_another_argument(shop, monkeypatch, line, title):
    shop.write("shop/server.py", "")
    monkeypatch.chdir(shop.folder)
    words = tuple(line.split())

    assert Program(words[0], words[0], words).title == title

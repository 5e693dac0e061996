"""The server's token, origin check and cache policy."""

import pytest
from api_helpers import HOST
from review_helpers import store_result


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/", {}),
        ("/api/worklist", {}),
        ("/tokenx/api/worklist", {}),
        ("/token/api/worklist", {"Host": "elsewhere.invalid:8000"}),
        ("/token/api/worklist", {"Origin": "http://127.0.0.1:9000"}),
        ("/token/api/worklist", {"Origin": "null"}),
    ],
)
def test_request_without_token_or_from_other_origin_is_forbidden(client, path, headers):
    response = client.get(HOST + path, headers=headers)
    assert response.status_code == 403
    assert "eye.jpg" not in response.text


def test_only_cohort_images_are_served_and_none_is_cached(client, output_directory, eye_file):
    store_result(output_directory / "stray", eye_file)
    for image in ("../stray", str(output_directory / "stray"), "nothing.jpg"):
        assert (
            client.get("api/preview", params={"image": image, "mode": "colour"}).status_code == 404
        )
    assert client.get("%2e%2e/app.py").status_code == 404
    headers = client.get("api/preview", params={"image": "eye.jpg", "mode": "colour"}).headers
    assert headers["cache-control"] == "no-store"
    assert headers["content-security-policy"].startswith("default-src 'self'")

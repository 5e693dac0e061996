"""A client for tests of the review server's HTTP interface."""

import json
import uuid

from batch_helpers import read_csv_rows
from fastapi.testclient import TestClient

from funduscope.review.app import create_app

HOST = "http://127.0.0.1:8000"


JSON_HEADERS = {"Content-Type": "application/json", "Origin": HOST}


RIGHT_FIELDS = ("n_R1.jpg", "n_R2.jpg")


class Client(TestClient):
    def __init__(self, service, reviewer="login", **options):
        super().__init__(create_app(service, "token", reviewer, **options), f"{HOST}/token/")
        self.service = service

    def get_visit(self, image, **query):
        return self.get("api/visit", params={"image": image, **query}).json()

    def get_photograph(self, image="eye.jpg", **query):
        return find_photograph(self.get_visit(image, **query), image)

    def post_edit(self, photographs, query=None, visibility=None, id=None, **command):
        photographs = photographs if isinstance(photographs, list) else [photographs]
        request = {
            "id": id or str(uuid.uuid4()),
            "targets": [{key: item[key] for key in ("image", "version")} for item in photographs],
            "visibility": visibility or {},
            "command": command,
        }
        return self.post(
            "api/edit", params=query, content=json.dumps(request), headers=JSON_HEADERS
        )

    def edit(self, *images, query=None, **command):
        """Apply a command to the current state of `images`, and return the first of them."""
        response = self.post_edit(
            [self.get_photograph(image) for image in images], query, **command
        )
        assert response.status_code == 200, response.text
        return find_photograph(response.json(), images[0])

    def upload(self, name, content):
        return self.put("api/upload", params={"name": name}, content=content)


def find_photograph(visit, image):
    return next(item for item in visit["photographs"] if item["image"] == image)


def get_lesion_key(photograph, kind):
    return next(lesion["key"] for lesion in photograph["lesions"] if lesion["kind"] == kind)


def read_row(directory, image):
    return next(row for row in read_csv_rows(directory) if row["image"] == image)

// HTTP client. URLs are relative, so each includes the token in the page's path.

import { state } from "./state.js";

const CONNECTION_ERROR =
  "The server does not respond. If it was restarted, open the new URL that it printed.";

export const getReviewerQuery = () => ({ reviewer: state.reviewer, blind: state.isBlind });

async function sendRequest(path, query, options) {
  const parameters = new URLSearchParams({ ...getReviewerQuery(), ...query });
  const response = await fetch(`api/${path}?${parameters}`, options).catch(() => {
    throw new Error(CONNECTION_ERROR);
  });
  if (response.ok) return response;
  const { detail } = await response.json();
  throw Object.assign(new Error(detail), { status: response.status });
}

export const getJson = async (path, query) => (await sendRequest(path, query)).json();

export const getBlob = async (path, query) => (await sendRequest(path, query)).blob();

export const getBitmap = async (path, query) => createImageBitmap(await getBlob(path, query));

export async function postJson(path, content = {}, query = {}) {
  const headers = { "Content-Type": "application/json" };
  const body = JSON.stringify(content);
  return (await sendRequest(path, query, { method: "POST", headers, body })).json();
}

export async function uploadFile(name, file) {
  return (await sendRequest("upload", { name }, { method: "PUT", body: file })).json();
}

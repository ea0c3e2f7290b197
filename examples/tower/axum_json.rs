//! A JSON service with axum, whose handlers block.

#[path = "../support/mod.rs"]
mod support;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use gmp::http::{Server, blocking};
use gmp::sync::{Arc, Condvar, Mutex};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const USAGE: &str = "\
Usage: axum_json [OPTIONS] [ADDRESS]

Keeps a list of notes in memory. ADDRESS is HOST:PORT, or a port on loopback (default 127.0.0.1:8080).

  POST /notes      adds {\"text\": \"...\"}, and answers with its number
  GET /notes       lists them
  GET /notes/N     gives one, and waits up to 5 seconds for it to be added

  --cert FILE --key FILE     speak TLS, with this PEM certificate chain and key
  --drain-timeout SECONDS    how long requests may take after SIGTERM (default 30)";

const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Deserialize, Serialize)]
struct Note {
    #[serde(skip_deserializing)]
    number: usize,
    text: String,
}

#[derive(Default)]
struct Notes {
    list: Mutex<Vec<Note>>,
    added: Condvar,
}

#[gmp::main]
fn main() {
    let mut args = support::Args::new(USAGE);
    let options = support::http::Options::take(&mut args);
    let router =
        Router::new().route("/notes", get(list).post(add)).route("/notes/{number}", get(blocking(wait_for)));
    options.serve(Server::tower(router.with_state(Arc::default())), &args.address("127.0.0.1:8080"));
}

async fn list(State(notes): State<Arc<Notes>>) -> Json<Vec<Note>> {
    Json(notes.list.lock().unwrap().clone())
}

async fn add(State(notes): State<Arc<Notes>>, Json(mut note): Json<Note>) -> (StatusCode, Json<Note>) {
    let mut list = notes.list.lock().unwrap();
    note.number = list.len();
    list.push(note.clone());
    notes.added.notify_all();
    (StatusCode::CREATED, Json(note))
}

/// A plain function, which blocks on a condition variable.
fn wait_for(State(notes): State<Arc<Notes>>, Path(number): Path<usize>) -> Result<Json<Note>, StatusCode> {
    let list = notes.list.lock().unwrap();
    let (list, _) = notes.added.wait_timeout_while(list, LONGEST_WAIT, |list| list.len() <= number).unwrap();
    list.get(number).cloned().map(Json).ok_or(StatusCode::NOT_FOUND)
}

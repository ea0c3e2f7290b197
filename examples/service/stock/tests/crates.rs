//! Crates that need tokio, used as their own documentation says. `scripts/service crates` provides the servers.

use axum::extract::{ConnectInfo, Extension, Request, State, WebSocketUpgrade};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::routing::{get, post};
use axum::{Router, http::StatusCode};
use futures_util::stream::{self, StreamExt};
use gmp::http::{Client, Server, blocking};
use gmp::sync::Context;
use std::convert::Infallible;
use std::io::{BufRead, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};
use stock::setting;
use tonic_prost::ProstCodec;
use tower_http::{services::ServeDir, timeout::TimeoutLayer};

const SECOND: Duration = Duration::from_secs(1);
const NAME: &str = "SELECT name FROM products WHERE id = $1";

fn serve(router: Router) -> SocketAddr {
    let listener = gmp::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    gmp::spawn(|| Server::tower(router).serve(listener).unwrap());
    address
}

/// The status and the body, through reqwest.
fn fetch(address: SocketAddr, path: &str) -> (u16, String) {
    gmp::block_on(async {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let response = client.get(format!("http://{address}{path}")).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    })
}

fn pool() -> sqlx::PgPool {
    gmp::block_on(sqlx::PgPool::connect(&setting("DATABASE_URL").unwrap())).unwrap()
}

/// Runs `call` in 200 goroutines at once.
fn in_a_crowd(call: impl Fn(i32) + Sync) {
    let call = &call;
    gmp::scope(|scope| (1..=200).for_each(|id| drop(scope.spawn(move || call(id)))));
    assert!(gmp::stats().threads < 40, "{:?}", gmp::stats());
}

#[gmp::test]
fn connect_info_is_the_peer() {
    let peer = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string();
    let mut stream = TcpStream::connect(serve(Router::new().route("/", get(peer)))).unwrap();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let response = std::io::read_to_string(&stream).unwrap();
    assert!(response.ends_with(&format!("\r\n\r\n{}", stream.local_addr().unwrap())), "{response}");
}

#[gmp::test]
fn a_websocket_echoes() {
    let echo = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |mut socket| {
            while let Some(Ok(message)) = socket.recv().await {
                tokio::time::sleep(SECOND / 1000).await;
                _ = socket.send(message).await;
            }
        })
    };
    let address = serve(Router::new().route("/", get(echo)));
    in_a_crowd(|id| {
        let stream = TcpStream::connect(address).unwrap();
        let (mut socket, _) = tungstenite::client(format!("ws://{address}/"), stream).unwrap();
        for text in [id.to_string(), "long ".repeat(20_000)] {
            socket.send(text.as_str().into()).unwrap();
            assert!(socket.read().unwrap().to_text().unwrap() == text);
        }
    });
}

#[gmp::test(fake_time)]
fn events_are_kept_alive_on_time() {
    let events = async || {
        let late = stream::once(tokio::time::sleep(25 * SECOND));
        let events = late.map(|()| Ok::<_, Infallible>(Event::default().data("late")));
        Sse::new(events).keep_alive(KeepAlive::new().interval(10 * SECOND).text("alive"))
    };
    let (address, start) = (serve(Router::new().route("/", get(events))), Instant::now());
    let lines = Client::new().get(&format!("http://{address}/")).unwrap().into_body().lines();
    let lines = lines.map(Result::unwrap).filter(|line| !line.is_empty());
    let seen: Vec<_> = lines.map(|line| format!("{:?} {line}", start.elapsed())).collect();
    assert_eq!(seen, ["10s : alive", "20s : alive", "25s data: late"]);
}

#[gmp::test]
fn a_folder_is_served() {
    let address = serve(Router::new().nest_service("/files", ServeDir::new(env!("CARGO_MANIFEST_DIR"))));
    in_a_crowd(|_| {
        assert_eq!(fetch(address, "/files/tests/crates.rs"), (200, include_str!("crates.rs").into()))
    });
    assert_eq!(fetch(address, "/files/missing").0, 404);
}

#[gmp::test(fake_time)]
fn a_layer_times_out_both_kinds_of_handler() {
    let (ended, ended_at) = gmp::chan::bounded(1);
    let blocks = move |Extension(context): Extension<Context>| {
        _ = context.done().recv();
        ended.send(Instant::now()).unwrap();
    };
    let router = Router::new()
        .route("/awaits", get(async || tokio::time::sleep(2 * SECOND).await))
        .route("/sleeps", get(blocking(|| std::thread::sleep(2 * SECOND))))
        .route("/blocks", get(blocking(blocks)))
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, SECOND / 5));
    let address = serve(router);
    for path in ["/awaits", "/sleeps", "/blocks"] {
        let start = Instant::now();
        assert_eq!((fetch(address, path).0, start.elapsed()), (504, SECOND / 5), "{path}");
    }
    assert_eq!(ended_at.recv(), Ok(Instant::now()));
}

#[gmp::test(no_leaks)]
fn sqlx_works_from_any_goroutine_and_its_values_are_dropped_there() {
    let pool = pool();
    in_a_crowd(|id| {
        let mut transaction = gmp::block_on(pool.begin()).unwrap();
        let name: String =
            gmp::block_on(sqlx::query_scalar(NAME).bind(id).fetch_one(&mut *transaction)).unwrap();
        assert_eq!(name, format!("item {id}"));
    });
}

#[gmp::test]
fn sqlx_works_in_a_blocking_handler() {
    let name = |State(pool): State<sqlx::PgPool>| {
        gmp::block_on(sqlx::query_scalar::<_, String>(NAME).bind(7).fetch_one(&pool)).unwrap()
    };
    let address = serve(Router::new().route("/", get(blocking(name))).with_state(pool()));
    in_a_crowd(|_| assert_eq!(fetch(address, "/"), (200, "item 7".into())));
}

#[gmp::test(fake_time)]
fn blocking_holds_the_clock_for_a_real_database() {
    gmp::sleep(3600 * SECOND); // so that a deadline from the real clock would have passed
    gmp::spawn(|| gmp::chan::tick(SECOND / 100).iter().count());
    let (start, pool) = (Instant::now(), gmp::blocking(pool));
    for round in 1..=3 {
        gmp::blocking(|| gmp::block_on(sqlx::query("SELECT pg_sleep(0.1)").execute(&pool))).unwrap();
        gmp::sleep(SECOND);
        assert_eq!(start.elapsed(), round * SECOND);
    }
}

#[gmp::test(no_leaks)]
fn tokio_postgres_shares_one_connection() {
    let url = setting("DATABASE_URL").unwrap();
    let (client, connection) = gmp::block_on(tokio_postgres::connect(&url, tokio_postgres::NoTls)).unwrap();
    let connection = gmp::spawn_future(connection);
    in_a_crowd(|id| {
        let row = gmp::block_on(client.query_one(NAME, &[&id])).unwrap();
        assert_eq!(row.get::<_, String>(0), format!("item {id}"));
    });
    drop(client);
    connection.join().unwrap().unwrap();
}

/// Both sides are what tonic's generated code expands to.
#[gmp::test]
fn a_tonic_client_calls_from_goroutines_and_from_a_handler() {
    const METHOD: &str = "/example.Greeter/Greet";
    async fn greet(channel: tonic::transport::Channel, name: String) -> String {
        let (mut client, codec) =
            (tonic::client::Grpc::new(channel), ProstCodec::<String, String>::default());
        client.ready().await.unwrap();
        client.unary(tonic::Request::new(name), METHOD.parse().unwrap(), codec).await.unwrap().into_inner()
    }
    let method = async |request: Request| {
        let service = tower::service_fn(async |name: tonic::Request<String>| {
            Ok(tonic::Response::new(format!("Hello, {}!", name.get_ref())))
        });
        tonic::server::Grpc::new(ProstCodec::<String, String>::default()).unary(service, request).await
    };
    let url = format!("http://{}", serve(Router::new().route(METHOD, post(method))));
    let endpoint = tonic::transport::Endpoint::from_shared(url).unwrap().timeout(60 * SECOND);
    let channel = gmp::block_on(endpoint.connect()).unwrap();
    in_a_crowd(|id| {
        assert_eq!(gmp::block_on(greet(channel.clone(), id.to_string())), format!("Hello, {id}!"))
    });

    let front = serve(Router::new().route("/", get(move || greet(channel, "Ada".into()))));
    assert_eq!(fetch(front, "/"), (200, "Hello, Ada!".into()));
}

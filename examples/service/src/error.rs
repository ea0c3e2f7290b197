//! Why a request failed, and the status that says so.

use axum::response::{IntoResponse, Response};
use gmp::http::StatusCode;
use std::{fmt, iter};

#[derive(Debug)]
pub enum Error {
    NotFound,
    GivenUp,
    Database(String),
    Cache(String),
    Upstream(String),
}

impl Error {
    pub fn database(error: impl std::error::Error) -> Self {
        Self::Database(with_causes(&error))
    }

    pub fn cache(error: impl std::error::Error) -> Self {
        Self::Cache(with_causes(&error))
    }

    pub fn upstream(error: impl std::error::Error) -> Self {
        Self::Upstream(with_causes(&error))
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::GivenUp => StatusCode::GATEWAY_TIMEOUT,
            Self::Database(_) | Self::Cache(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Upstream(_) => StatusCode::BAD_GATEWAY,
        };
        (status, format!("{self}\n")).into_response()
    }
}

fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound => write!(f, "not found"),
            Self::GivenUp => write!(f, "given up"),
            Self::Database(why) => write!(f, "the database failed: {why}"),
            Self::Cache(why) => write!(f, "the cache failed: {why}"),
            Self::Upstream(why) => write!(f, "the upstream failed: {why}"),
        }
    }
}

impl std::error::Error for Error {}

//! Why a request failed, and the status that says so.

use gmp::http::StatusCode;
use std::{fmt, iter};

#[derive(Debug)]
pub enum Error {
    NotFound,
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

    pub fn status(&self) -> StatusCode {
        match self {
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::Database(_) | Self::Cache(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Upstream(_) => StatusCode::BAD_GATEWAY,
        }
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
            Self::Database(why) => write!(f, "the database failed: {why}"),
            Self::Cache(why) => write!(f, "the cache failed: {why}"),
            Self::Upstream(why) => write!(f, "the upstream failed: {why}"),
        }
    }
}

impl std::error::Error for Error {}

//! PostgreSQL and Redis, each behind an r2d2 pool. Nothing here knows of gmp.

use crate::error::Error;
use postgres::types::Type;
use postgres::{Config, NoTls};
use r2d2::{ManageConnection, Pool};
use r2d2_postgres::PostgresConnectionManager;
use redis::Commands;
use std::time::Duration;

const POOL_SIZE: u32 = 16;

pub struct Store {
    database: Pool<PostgresConnectionManager<NoTls>>,
    cache: Pool<redis::Client>,
    timeout: Duration,
}

impl Store {
    pub fn connect(database_url: &str, redis_url: &str, timeout: Duration) -> Result<Self, Error> {
        let mut config: Config = database_url.parse().map_err(Error::database)?;
        config.connect_timeout(timeout).options(&format!("-c statement_timeout={}", timeout.as_millis()));
        let database =
            pool(PostgresConnectionManager::new(config, NoTls), timeout).map_err(Error::database)?;
        let cache =
            pool(redis::Client::open(redis_url).map_err(Error::cache)?, timeout).map_err(Error::cache)?;
        Ok(Self { database, cache, timeout })
    }

    #[tracing::instrument(skip(self))]
    pub fn name(&self, id: i32) -> Result<String, Error> {
        let mut connection = self.database.get().map_err(Error::database)?;
        let rows = connection.query_typed("SELECT name FROM products WHERE id = $1", &[(&id, Type::INT4)]);
        let name: String = rows.map_err(Error::database)?.first().ok_or(Error::NotFound)?.get("name");
        tracing::info!(name, "found");
        Ok(name)
    }

    #[tracing::instrument(skip(self))]
    pub fn count_view(&self, id: i32) -> Result<u64, Error> {
        let mut connection = self.cache.get().map_err(Error::cache)?;
        connection.set_read_timeout(Some(self.timeout)).map_err(Error::cache)?;
        let views = connection.incr(format!("views:{id}"), 1).map_err(Error::cache)?;
        tracing::info!(views, "counted");
        Ok(views)
    }
}

/// A broken connection fails one request and is then replaced, which saves a test before each use.
fn pool<M: ManageConnection>(manager: M, timeout: Duration) -> Result<Pool<M>, r2d2::Error> {
    Pool::builder().max_size(POOL_SIZE).connection_timeout(timeout).test_on_check_out(false).build(manager)
}

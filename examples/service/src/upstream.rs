//! Three calls to another HTTP service. A real program would choose one client: this has three, to show that each works.

use crate::error::Error;
use curl::easy::Easy;
use gmp::sync::{Context, Semaphore};
use std::sync::Mutex;
use std::time::Duration;

/// Threads no longer limit how many calls are under way, so this does. It spares the upstream, and descriptors.
const MAX_CALLS: usize = 128;

pub struct Upstream {
    base_url: String,
    timeout: Duration,
    calls: Semaphore,
    ureq: ureq::Agent,
    reqwest: reqwest::blocking::Client,
    /// Each keeps a connection open. In a thread-local there would be one for each virtual thread.
    idle_curl_handles: Mutex<Vec<Easy>>,
}

impl Upstream {
    pub fn new(base_url: String, timeout: Duration) -> Result<Self, Error> {
        // With `timeout_global`, ureq would start a real thread for each call, to look the name up on.
        let ureq = ureq::Agent::config_builder()
            .timeout_connect(Some(timeout))
            .timeout_recv_response(Some(timeout))
            .timeout_recv_body(Some(timeout))
            .max_idle_connections(MAX_CALLS)
            .max_idle_connections_per_host(MAX_CALLS);
        Ok(Self {
            base_url,
            timeout,
            calls: Semaphore::new(MAX_CALLS),
            ureq: ureq.build().into(),
            reqwest: reqwest::blocking::Client::builder()
                .timeout(timeout)
                .build()
                .map_err(Error::upstream)?,
            idle_curl_handles: Mutex::default(),
        })
    }

    /// Through ureq, which uses std's sockets.
    pub fn stock(&self, context: &Context, id: i32) -> Result<String, Error> {
        self.ask(context, &format!("/stock/{id}"), |url| {
            self.ureq.get(url).call()?.body_mut().read_to_string()
        })
    }

    /// Through reqwest, which waits for a tokio runtime on a thread of its own.
    pub fn rating(&self, context: &Context, id: i32) -> Result<String, Error> {
        self.ask(context, &format!("/rating/{id}"), |url| {
            self.reqwest.get(url).send()?.error_for_status()?.text()
        })
    }

    /// Through the system's libcurl, which is written in C.
    pub fn delivery(&self, context: &Context, id: i32) -> Result<String, Error> {
        self.ask::<curl::Error>(context, &format!("/delivery/{id}"), |url| {
            let idle = self.idle_curl_handles.lock().unwrap().pop();
            let (mut handle, mut body) = (idle.unwrap_or_else(Easy::new), Vec::new());
            handle.url(url)?;
            handle.timeout(self.timeout)?;
            handle.fail_on_error(true)?;
            let mut transfer = handle.transfer();
            transfer.write_function(|bytes| {
                body.extend_from_slice(bytes);
                Ok(bytes.len())
            })?;
            transfer.perform()?;
            drop(transfer);
            self.idle_curl_handles.lock().unwrap().push(handle);
            Ok(String::from_utf8_lossy(&body).into_owned())
        })
    }

    #[tracing::instrument(skip(self, context, get))]
    fn ask<E: std::error::Error>(
        &self,
        context: &Context,
        path: &str,
        get: impl FnOnce(&str) -> Result<String, E>,
    ) -> Result<String, Error> {
        let (limit, _) = context.with_timeout(self.timeout);
        let _permit = self.calls.acquire_context(&limit, 1).map_err(Error::upstream)?;
        let answer = get(&format!("{}{path}", self.base_url)).map_err(Error::upstream)?;
        tracing::info!(answer, "answered");
        Ok(answer)
    }
}

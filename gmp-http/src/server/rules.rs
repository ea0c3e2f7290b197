//! The rules for requests and responses that hyper and h2 leave to the server.

use super::settings::Settings;
use crate::{Body, fields};
use http::header::{
    CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HOST, HeaderMap, HeaderValue, TRAILER, TRANSFER_ENCODING, UPGRADE,
};
use http::{Method, Request, Response, StatusCode, Version, response};
use http_body::Body as _;
use hyper::upgrade::OnUpgrade;
use std::net::Ipv6Addr;

/// Gives `request` the form that a handler may rely on, or else the status that refuses it.
pub(super) fn admit(request: &mut Request<Body>, settings: &Settings) -> Result<(), StatusCode> {
    if request.version() == Version::HTTP_2 {
        join_cookies(request.headers_mut());
        if request.headers().len() > settings.max_headers {
            return Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
        }
        require(!fields::has_padded_value(request.headers()))?;
    } else if !request.body().is_end_stream() {
        check_codings(request.headers())?;
    }
    if request.version() == Version::HTTP_10 {
        request.headers_mut().remove(UPGRADE); // RFC 9110, 7.8
    }
    check_target(request)?;
    settle_host(request)
}

fn require(condition: bool) -> Result<(), StatusCode> {
    condition.then_some(()).ok_or(StatusCode::BAD_REQUEST)
}

/// HTTP/2 may split the one `Cookie` field (RFC 9113, 8.2.3).
fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        let crumbs: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        let joined = HeaderValue::try_from(crumbs.join(&b"; "[..]));
        headers.insert(COOKIE, joined.expect("each crumb is a valid value"));
    }
}

/// hyper decodes the last coding, which it has seen to be `chunked`, and no other (RFC 9112, 6.1).
fn check_codings(headers: &HeaderMap) -> Result<(), StatusCode> {
    if fields::tokens(headers, TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked")) {
        return Err(StatusCode::NOT_IMPLEMENTED);
    }
    require(fields::tokens(headers, TRANSFER_ENCODING).nth(1).is_none())
}

/// `host:port` is for `CONNECT` alone, and `*` for `OPTIONS` (RFC 9112, 3.2).
fn check_target(request: &Request<Body>) -> Result<(), StatusCode> {
    let (method, target) = (request.method(), request.uri());
    require(match target.path() {
        path if method == Method::CONNECT => path.is_empty() && target.port().is_some(),
        "*" => method == Method::OPTIONS,
        path => path.starts_with('/'),
    })
}

/// A request names one valid host (RFC 9112, 3.2), and `Host` never says another than the target does.
fn settle_host(request: &mut Request<Body>) -> Result<(), StatusCode> {
    let mut fields = request.headers().get_all(HOST).iter();
    let (field, version, target) = (fields.next(), request.version(), request.uri());
    require(fields.next().is_none())?;
    let named = field.map(|field| field.to_str().ok().and_then(split_host).ok_or(StatusCode::BAD_REQUEST));
    let named = named.transpose()?;
    let Some(authority) = target.authority() else {
        return require(named.is_some() || version == Version::HTTP_10);
    };
    let (host, port) = split_host(authority.as_str()).ok_or(StatusCode::BAD_REQUEST)?;
    if version == Version::HTTP_2 {
        let usual = if target.scheme_str() == Some("https") { 443 } else { 80 };
        return require(named.is_none_or(|(other_host, other_port)| {
            host.eq_ignore_ascii_case(other_host) && port.unwrap_or(usual) == other_port.unwrap_or(usual)
        }));
    }
    require(named.is_some() || version == Version::HTTP_10)?;
    let value = HeaderValue::from_str(authority.as_str()).map_err(|_| StatusCode::BAD_REQUEST)?;
    request.headers_mut().insert(HOST, value);
    Ok(())
}

/// The parts of a valid `host[:port]` (RFC 3986, 3.2), which may be empty as a whole.
fn split_host(text: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).unwrap_or((text, ""));
    let is_valid = match host.strip_prefix('[') {
        Some(literal) => literal.strip_suffix(']').is_some_and(|address| {
            let (address, zone) = address.split_once("%25").unwrap_or((address, ""));
            address.parse::<Ipv6Addr>().is_ok() && is_name(zone)
        }),
        None => is_name(host) && host.is_empty() == text.is_empty(),
    };
    let is_number = port.bytes().all(|byte| byte.is_ascii_digit());
    let port = Some(port).filter(|port| !port.is_empty()).map(str::parse).transpose().ok()?;
    (is_valid && is_number).then_some((host, port))
}

fn is_name(text: &str) -> bool {
    text.bytes().enumerate().all(|(at, byte)| match byte {
        b'%' => {
            text.as_bytes().get(at + 1..at + 3).is_some_and(|code| code.iter().all(u8::is_ascii_hexdigit))
        }
        _ => byte.is_ascii_alphanumeric() || b".-_~!$&'()*+,;=".contains(&byte),
    })
}

/// A response that says no more than its status.
pub(super) fn plain(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(format!("{status}\n").into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

/// What of a request decides how its response is framed.
#[derive(Clone, Copy)]
pub(super) struct Asked {
    is_head: bool,
    is_connect: bool,
    /// Only such a request, which is one of HTTP/1.1, may get a 101.
    offers_upgrade: bool,
    pub is_http2: bool,
}

impl Asked {
    pub(super) fn of<B>(request: &Request<B>) -> Self {
        let (method, is_http2) = (request.method(), request.version() == Version::HTTP_2);
        let (is_head, is_connect) = (method == Method::HEAD, method == Method::CONNECT);
        let offers_upgrade = !is_connect && request.extensions().get::<OnUpgrade>().is_some();
        Self { is_head, is_connect, offers_upgrade, is_http2 }
    }

    /// Whether another protocol, or a tunnel, follows a response with this status.
    pub(super) fn is_switching(self, status: StatusCode) -> bool {
        self.offers_upgrade && status == StatusCode::SWITCHING_PROTOCOLS
            || self.is_connect && status.is_success()
    }

    /// Makes a handler's response one that may be sent: a final one, with a true length, and with no content where
    /// none is allowed (RFC 9110, 6.4.1 and 8.6).
    pub(super) fn frame(self, head: &mut response::Parts, body: &mut Body) {
        let is_switching = self.is_switching(head.status);
        if head.status.is_informational() && !is_switching {
            (*head, *body) = plain(StatusCode::INTERNAL_SERVER_ERROR).into_parts();
        }
        // The version is the connection's business. A proxy's response still has that of its backend.
        head.version = Version::HTTP_11;
        let (status, headers) = (head.status, &mut head.headers);
        if matches!(status, StatusCode::SWITCHING_PROTOCOLS | StatusCode::UPGRADE_REQUIRED) {
            fields::keep_to_one_hop(headers, UPGRADE);
        }
        if is_switching || matches!(status.as_u16(), 204 | 205) {
            [CONTENT_LENGTH, TRANSFER_ENCODING, TRAILER]
                .into_iter()
                .for_each(|name| _ = headers.remove(name));
            if status == StatusCode::RESET_CONTENT {
                headers.insert(CONTENT_LENGTH, 0.into());
            }
            *body = Body::empty();
            return;
        }
        body.declare_trailers(headers);
        let is_left_out = self.is_head || status == StatusCode::NOT_MODIFIED;
        // An empty body tells nothing of the length that is left out.
        let length = body.length().filter(|&length| !is_left_out || length > 0 && self.is_head);
        if headers.contains_key(CONTENT_LENGTH) {
            match fields::content_length(headers).filter(|_| !headers.contains_key(TRANSFER_ENCODING)) {
                Some(declared) => headers.insert(CONTENT_LENGTH, length.unwrap_or(declared).into()),
                None => headers.remove(CONTENT_LENGTH),
            };
        } else if let Some(length) = length {
            // hyper adds a missing length more cheaply, and trailers leave no place for one.
            let is_wanted = (self.is_http2 || self.is_head) && body.size_hint().exact().is_some();
            if is_wanted && !headers.contains_key(TRANSFER_ENCODING) {
                headers.insert(CONTENT_LENGTH, length.into());
            }
        }
        if is_left_out {
            *body = Body::empty();
        }
    }
}

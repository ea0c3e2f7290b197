//! The rules for requests and responses that hyper and h2 leave to the client.

use super::connect::{Origin, Protocols};
use crate::error::{invalid_data, invalid_input};
use crate::{Body, fields};
use base64::Engine;
use http::header::{
    AUTHORIZATION, CONTENT_LENGTH, EXPECT, HOST, HeaderMap, HeaderValue, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::uri::{Authority, PathAndQuery};
use http::{Method, Request, Uri, Version, request};
use http_body::Body as _;
use std::io;

/// A request's head, checked and ready for either protocol.
pub(super) struct Head {
    pub origin: Origin,
    pub method: Method,
    version: Version,
    /// It has no credentials.
    url: Uri,
    headers: HeaderMap,
}

impl Head {
    pub(super) fn new(head: request::Parts, body: &Body) -> io::Result<Self> {
        let request::Parts { method, uri, version, mut headers, .. } = head;
        if !matches!(version, Version::HTTP_10 | Version::HTTP_11 | Version::HTTP_2) {
            return Err(invalid_input(format!("{version:?} is not supported")));
        }
        // The response would disclose them (RFC 9110, 9.3.8).
        let has_credentials = || uri.authority().is_some_and(|authority| authority.as_str().contains('@'));
        if method == Method::TRACE && (!body.is_end_stream() || has_credentials()) {
            return Err(invalid_input("a TRACE request can have neither a body nor credentials"));
        }
        let url = take_credentials(uri, &mut headers)?;
        let (Some("http" | "https"), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err(invalid_input(format!("{url} is not an absolute http or https URL")));
        };
        // `Uri` reports a port that it cannot parse as absent, which would send the request to the default one.
        let after_host = authority.as_str().strip_prefix(authority.host()).unwrap_or_default();
        if authority.host().is_empty() || authority.port().is_none() && !matches!(after_host, "" | ":") {
            return Err(invalid_input(format!("{url} has no valid host and port")));
        }
        body.declare_trailers(&mut headers);
        declare_length(&method, version, &mut headers, body)?;

        let is_https = url.scheme_str() == Some("https");
        // HTTP/2 has no upgrades, and its servers expect the name that TLS has verified.
        let names_other_host = headers.get(HOST).is_some_and(|host| host != authority.as_str());
        let protocols = match version {
            Version::HTTP_2 => Protocols::Http2,
            Version::HTTP_11 if is_https && !headers.contains_key(UPGRADE) && !names_other_host => {
                Protocols::Negotiated
            }
            _ => Protocols::Http1,
        };
        let origin = Origin { authority: authority.clone(), is_https, protocols };
        Ok(Self { origin, method, version, url, headers })
    }

    /// As HTTP/2 counts it.
    pub(super) fn size(&self) -> usize {
        let fields = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 32);
        fields.sum::<usize>() + self.url.path_and_query().map_or(0, |path| path.as_str().len())
    }

    pub(super) fn for_http1<B>(&self, body: B) -> io::Result<Request<B>> {
        let mut request = self.request(body);
        *request.uri_mut() =
            if self.method == Method::CONNECT { self.tunnel_target()? } else { self.path()?.into() };
        *request.version_mut() =
            if self.version == Version::HTTP_10 { self.version } else { Version::HTTP_11 };
        let (headers, authority) = (request.headers_mut(), &self.origin.authority);
        if !headers.contains_key(HOST) {
            let is_usual = self.origin.port() == self.origin.usual_port();
            let host = if is_usual { authority.host() } else { authority.as_str() };
            headers.insert(HOST, host.try_into().map_err(invalid_input)?);
        }
        [TE, UPGRADE].into_iter().for_each(|name| fields::keep_to_one_hop(headers, name));
        Ok(request)
    }

    pub(super) fn for_http2(&self) -> io::Result<Request<()>> {
        let mut request = self.request(());
        *request.version_mut() = Version::HTTP_2;
        let headers = request.headers_mut();
        let (host, takes_trailers) = (headers.remove(HOST), fields::has_token(headers, TE, "trailers"));
        fields::fit_for_http2(headers);
        if takes_trailers {
            headers.insert(TE, HeaderValue::from_static("trailers"));
        }
        let mut url = self.url.clone().into_parts();
        if let Some(host) = host {
            if host.as_bytes().contains(&b'@') {
                return Err(invalid_input("a Host header cannot hold credentials"));
            }
            url.authority = Some(host.as_bytes().trim_ascii().try_into().map_err(invalid_input)?);
        }
        url.path_and_query = Some(self.path()?);
        *request.uri_mut() = match self.method {
            Method::CONNECT => self.tunnel_target()?,
            _ => Uri::from_parts(url).map_err(invalid_input)?,
        };
        Ok(request)
    }

    fn request<B>(&self, body: B) -> Request<B> {
        let mut request = Request::new(body);
        (*request.method_mut(), *request.headers_mut()) = (self.method.clone(), self.headers.clone());
        request
    }

    /// The URL's path and query, where an empty path is `/`.
    fn path(&self) -> io::Result<PathAndQuery> {
        match self.url.path_and_query() {
            Some(path) if path.as_str().starts_with('?') => {
                format!("/{}", path.as_str()).parse().map_err(invalid_input)
            }
            Some(path) if path != "/" => Ok(path.clone()),
            _ => Ok(PathAndQuery::from_static("/")),
        }
    }

    /// `CONNECT` has no default port (RFC 9110, 9.3.6).
    fn tunnel_target(&self) -> io::Result<Uri> {
        format!("{}:{}", self.origin.authority.host(), self.origin.port()).parse().map_err(invalid_input)
    }

    /// hyper decodes `chunked` alone. Other codings would pass for the content, unless the caller asked for them.
    pub(super) fn check_codings(&self, response: &HeaderMap) -> io::Result<()> {
        let mut codings = fields::tokens(response, TRANSFER_ENCODING).peekable();
        while let Some(coding) = codings.next() {
            let coding = String::from_utf8_lossy(coding).to_ascii_lowercase();
            let is_decoded = coding == "identity" || coding == "chunked" && codings.peek().is_none();
            if !is_decoded && !fields::has_token(&self.headers, TE, &coding) {
                let message = format!("the response's transfer coding {coding:?} is not supported");
                return Err(invalid_data(message));
            }
        }
        Ok(())
    }
}

/// Turns a URL's `user:password@` into `Authorization: Basic`, unless the request has that field.
fn take_credentials(url: Uri, headers: &mut HeaderMap) -> io::Result<Uri> {
    let Some((credentials, host)) = url.authority().and_then(|authority| authority.as_str().rsplit_once('@'))
    else {
        return Ok(url);
    };
    if !credentials.is_empty() && !headers.contains_key(AUTHORIZATION) {
        let mut pair: Vec<u8> = percent_encoding::percent_decode_str(credentials).collect();
        pair.extend((!credentials.contains(':')).then_some(b':'));
        let text = format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(pair));
        let mut value = HeaderValue::try_from(text).map_err(invalid_input)?;
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
    }
    let authority = Some(Authority::try_from(host).map_err(invalid_input)?);
    let mut parts = url.into_parts();
    parts.authority = authority;
    Uri::from_parts(parts).map_err(invalid_input)
}

/// Gives the request a true `Content-Length`, or else chunks. hyper would leave out the body of a `GET` without either.
fn declare_length(method: &Method, version: Version, headers: &mut HeaderMap, body: &Body) -> io::Result<()> {
    if body.is_end_stream() {
        [TRANSFER_ENCODING, EXPECT].into_iter().for_each(|name| _ = headers.remove(name));
    }
    if headers.contains_key(TRANSFER_ENCODING) && version != Version::HTTP_10 {
        headers.remove(CONTENT_LENGTH);
    } else if let Some(declared) = headers.get(CONTENT_LENGTH) {
        let Some(length) =
            fields::content_length(headers).filter(|&it| body.length().is_none_or(|own| own == it))
        else {
            return Err(invalid_input(format!("Content-Length {declared:?} is not the length of the body")));
        };
        headers.insert(CONTENT_LENGTH, length.into());
    } else if let Some(length) = body.size_hint().exact() {
        if length > 0 || matches!(*method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(CONTENT_LENGTH, length.into());
        }
    } else if version == Version::HTTP_10 {
        return Err(invalid_input("an HTTP/1.0 request's body needs a Content-Length"));
    } else {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    Ok(())
}

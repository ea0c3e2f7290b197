//! The header fields that frame a message, for the server and the client alike.

use http::header::{CONNECTION, CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue};

/// The comma-separated words in all the fields of one name.
pub(crate) fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let words =
        headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    words.map(<[u8]>::trim_ascii).filter(|word| !word.is_empty())
}

pub(crate) fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|word| word.eq_ignore_ascii_case(token.as_bytes()))
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.trim_ascii().parse().ok()
}

/// Whether the value begins or ends with white space, which HTTP/1 ignores and HTTP/2 forbids.
pub(crate) fn is_padded(value: &HeaderValue) -> bool {
    value.as_bytes().trim_ascii().len() != value.len()
}

pub(crate) fn trim_values(headers: &mut HeaderMap) {
    for value in headers.values_mut().filter(|value| is_padded(value)) {
        let mut trimmed =
            HeaderValue::from_bytes(value.as_bytes().trim_ascii()).expect("it is part of a value");
        trimmed.set_sensitive(value.is_sensitive());
        *value = trimmed;
    }
}

/// Takes out what only HTTP/1 may send (RFC 9113, 8.2).
pub(crate) fn fit_for_http2(headers: &mut HeaderMap) {
    const PER_CONNECTION: [&str; 6] =
        ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];
    trim_values(headers);
    if headers.keys().any(|name| PER_CONNECTION.contains(&name.as_str())) {
        let named: Vec<_> = tokens(headers, CONNECTION).flat_map(HeaderName::from_bytes).collect();
        for name in named.iter().map(HeaderName::as_str).chain(PER_CONNECTION) {
            headers.remove(name);
        }
    }
}

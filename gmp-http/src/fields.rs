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

/// Lists `name` in `Connection` if the message has that field, which is for the next hop alone (RFC 9110, 7.6.1).
pub(crate) fn keep_to_one_hop(headers: &mut HeaderMap, name: HeaderName) {
    if headers.contains_key(&name) && !has_token(headers, CONNECTION, name.as_str()) {
        let options: Vec<_> = tokens(headers, CONNECTION).chain([name.as_str().as_bytes()]).collect();
        let options = HeaderValue::try_from(options.join(&b", "[..]));
        headers.insert(CONNECTION, options.expect("each option is a valid value"));
    }
}

/// The declared length, unless it is not all digits or its fields disagree.
pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    let mut lengths = headers.get_all(CONTENT_LENGTH).into_iter().map(|value| {
        let digits = value.to_str().ok()?.trim_ascii();
        digits.parse().ok().filter(|_| !digits.starts_with('+'))
    });
    let first = lengths.next()??;
    lengths.all(|other| other == Some(first)).then_some(first)
}

/// Whether the value begins or ends with white space, which HTTP/1 ignores and HTTP/2 forbids.
fn is_padded(value: &HeaderValue) -> bool {
    value.as_bytes().trim_ascii().len() != value.len()
}

/// Whether an HTTP/2 message with these fields is malformed, in the one way that h2 lets through (RFC 9113, 8.2.1).
pub(crate) fn has_padded_value(headers: &HeaderMap) -> bool {
    headers.values().any(is_padded)
}

fn trim_values(headers: &mut HeaderMap) {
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

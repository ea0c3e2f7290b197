//! Recognising and producing tokens, and compile errors.

use proc_macro::{Delimiter, Group, Literal, Span, TokenStream, TokenTree};

/// A compile error, and the token that it points at.
pub(crate) struct Error {
    span: Span,
    message: String,
}

impl Error {
    pub(crate) fn at(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into() }
    }
}

impl From<Error> for TokenStream {
    fn from(Error { span, message }: Error) -> Self {
        let mut message = Literal::string(&message);
        message.set_span(span);
        fill_at(span, "::core::compile_error! { $ }", [TokenTree::from(message).into()])
    }
}

/// The code in `template`, with each `$` replaced by the next of `parts`.
pub(crate) fn fill<const N: usize>(template: &str, parts: [TokenStream; N]) -> TokenStream {
    fill_at(Span::call_site(), template, parts)
}

/// Like [`fill`]. The compiler reports an error in the template's own tokens at `span`.
pub(crate) fn fill_at<const N: usize>(span: Span, template: &str, parts: [TokenStream; N]) -> TokenStream {
    let template = template.parse().expect("a template is valid Rust");
    substitute(template, Span::call_site().located_at(span), &mut parts.into_iter())
}

fn substitute(
    template: TokenStream,
    span: Span,
    parts: &mut dyn Iterator<Item = TokenStream>,
) -> TokenStream {
    let mut output = TokenStream::new();
    for mut token in template {
        if is_punct(&token, '$') {
            output.extend(parts.next().expect("each `$` has a part"));
            continue;
        }
        if let TokenTree::Group(group) = &token {
            token = Group::new(group.delimiter(), substitute(group.stream(), span, parts)).into();
        }
        token.set_span(span);
        output.extend([token]);
    }
    output
}

pub(crate) fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident.to_string() == word)
}

pub(crate) fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

/// What is inside `token`, if it is a group with this delimiter.
pub(crate) fn inside(token: &TokenTree, delimiter: Delimiter) -> Option<Vec<TokenTree>> {
    match unwrapped(token) {
        TokenTree::Group(group) if group.delimiter() == delimiter => {
            Some(group.stream().into_iter().collect())
        }
        _ => None,
    }
}

/// `token` without the invisible group that `macro_rules!` puts around a fragment such as `$body:block`.
pub(crate) fn unwrapped(token: &TokenTree) -> TokenTree {
    if let TokenTree::Group(group) = token
        && group.delimiter() == Delimiter::None
        && let [only] = &group.stream().into_iter().collect::<Vec<_>>()[..]
    {
        return unwrapped(only);
    }
    token.clone()
}

pub(crate) fn stream(tokens: &[TokenTree]) -> TokenStream {
    tokens.iter().cloned().collect()
}

//! The function under an attribute. The compiler has parsed it already, so only its outline is read here.

use crate::attribute::Attribute;
use crate::tokens::{Error, inside, is_punct, is_word, stream};
use proc_macro::{Delimiter, Span, TokenStream, TokenTree};

/// `#[attributes] pub fn name() -> Result { body }`
pub(crate) struct Function {
    tokens: Vec<TokenTree>,
    /// The index of `fn`. The name and the empty parentheses follow it, and the body is the last token.
    keyword: usize,
}

impl Function {
    pub(crate) fn parse(attribute: Attribute, item: TokenStream) -> Result<Self, Error> {
        let tokens: Vec<_> = item.into_iter().collect();
        let is_function =
            |pair: &[TokenTree]| is_word(&pair[0], "fn") && matches!(pair[1], TokenTree::Ident(_));
        let keyword = tokens.windows(2).position(is_function);
        let has_body = tokens.last().is_some_and(|last| inside(last, Delimiter::Brace).is_some());
        let Some(keyword) = keyword.filter(|_| has_body) else {
            let first_word = tokens.iter().find(|token| matches!(token, TokenTree::Ident(_)));
            let span = first_word.map_or_else(Span::call_site, TokenTree::span);
            return Err(Error::at(span, format!("{attribute} belongs on a function with a body")));
        };
        let function = Self { tokens, keyword };
        function.check_prefix(attribute)?;
        function.check_signature(attribute)?;
        Ok(function)
    }

    fn check_prefix(&self, attribute: Attribute) -> Result<(), Error> {
        for token in &self.tokens[..self.keyword] {
            let refuse = |why: &str| Err(Error::at(token.span(), format!("{attribute} {why}")));
            if is_word(token, "async") {
                return refuse(
                    "takes a plain function: remove `async`, and wait for a future with `gmp::block_on`",
                );
            }
            if ["const", "unsafe", "extern"].iter().any(|word| is_word(token, word)) {
                return refuse(&format!("takes a plain function: remove `{token}`"));
            }
            if attribute == Attribute::Test && is_test_attribute(token) {
                return refuse("makes the function a test already: remove this attribute");
            }
        }
        Ok(())
    }

    fn check_signature(&self, attribute: Attribute) -> Result<(), Error> {
        let refuse =
            |token: &TokenTree, why: &str| Err(Error::at(token.span(), format!("{attribute} {why}")));
        let (name, after_name) = (&self.tokens[self.keyword + 1], &self.tokens[self.keyword + 2]);
        if attribute == Attribute::Main && !is_word(name, "main") {
            return refuse(name, "belongs on `main`. Any other function can call `gmp::Runtime::run`");
        }
        match inside(after_name, Delimiter::Parenthesis).as_deref() {
            None => return refuse(after_name, "takes a function without generic parameters"),
            Some([first, ..]) => return refuse(first, "takes a function without arguments"),
            Some([]) => {}
        }
        match self.tokens.iter().find(|token| is_word(token, "where")) {
            Some(clause) => refuse(clause, "takes a function without a `where` clause"),
            None => Ok(()),
        }
    }

    /// Its attributes and its visibility.
    pub(crate) fn prefix(&self) -> TokenStream {
        stream(&self.tokens[..self.keyword])
    }

    /// All from `fn` on.
    pub(crate) fn bare(&self) -> TokenStream {
        stream(&self.tokens[self.keyword..])
    }

    pub(crate) fn name(&self) -> TokenStream {
        self.tokens[self.keyword + 1].clone().into()
    }

    /// The return type, without its arrow. It is empty if none is written.
    fn result(&self) -> &[TokenTree] {
        self.tokens.get(self.keyword + 5..self.tokens.len() - 1).unwrap_or_default()
    }

    pub(crate) fn returns_unit(&self) -> bool {
        match self.result() {
            [only] => inside(only, Delimiter::Parenthesis).is_some_and(|fields| fields.is_empty()),
            tokens => tokens.is_empty(),
        }
    }

    /// The function's name, placed so that the compiler reports a result that is no `Termination` at its type.
    pub(crate) fn as_argument(&self) -> TokenStream {
        let mut name = self.tokens[self.keyword + 1].clone();
        name.set_span(name.span().located_at(self.result_span()));
        name.into()
    }

    pub(crate) fn result_span(&self) -> Span {
        self.result().first().map_or_else(Span::call_site, TokenTree::span)
    }
}

/// Whether `token` is the brackets of `#[test]`, `#[gmp::test(..)]` or the like.
fn is_test_attribute(token: &TokenTree) -> bool {
    let contents = inside(token, Delimiter::Bracket).unwrap_or_default();
    let path =
        contents.iter().take_while(|token| matches!(token, TokenTree::Ident(_)) || is_punct(token, ':'));
    path.last().is_some_and(|last| is_word(last, "test"))
}

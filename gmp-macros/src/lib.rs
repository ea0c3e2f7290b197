//! The attributes of the `gmp` crate, which documents them. Depend on that, not on this.
//!
//! An attribute keeps the user's function, token for token, inside a new one of the same name, which builds a
//! runtime and runs it there. All else happens at run time, in `gmp::__private`.

#![forbid(unsafe_code)]

mod attribute;
mod function;
mod settings;
mod tokens;

use attribute::Attribute;
use function::Function;
use proc_macro::TokenStream;
use settings::{Settings, Target};
use tokens::{Error, fill};

#[expect(missing_docs, reason = "rustdoc would append this to what `gmp` says of it")]
#[proc_macro_attribute]
pub fn main(settings: TokenStream, item: TokenStream) -> TokenStream {
    expand(Attribute::Main, settings, item)
}

#[expect(missing_docs, reason = "rustdoc would append this to what `gmp` says of it")]
#[proc_macro_attribute]
pub fn test(settings: TokenStream, item: TokenStream) -> TokenStream {
    expand(Attribute::Test, settings, item)
}

fn expand(attribute: Attribute, settings: TokenStream, item: TokenStream) -> TokenStream {
    let function = match Function::parse(attribute, item.clone()) {
        Ok(function) => function,
        Err(error) => return refuse_item(error, item),
    };
    match (Settings::parse(attribute, settings), attribute) {
        (Ok(settings), Attribute::Main) => expand_main(&settings, &function),
        (Ok(settings), Attribute::Test) => expand_test(&settings, &function),
        // The function stays, so that its own errors show and an editor still understands it.
        (Err(error), _) => fill("$ #[allow(dead_code)] $", [error.into(), item]),
    }
}

/// The error, and an empty `main` in place of a wrong one, whose absence would be a second error.
fn refuse_item(error: Error, item: TokenStream) -> TokenStream {
    let is_main = item.into_iter().any(|token| tokens::is_word(&token, "main"));
    fill(if is_main { "$ fn main() {}" } else { "$" }, [error.into()])
}

fn expand_main(settings: &Settings, function: &Function) -> TokenStream {
    let run = tokens::fill_at(
        function.result_span(),
        "$::__private::main($, $)",
        [settings.gmp(), builder(settings), function.as_argument()],
    );
    fill(
        "$ fn $() -> ::std::process::ExitCode { $ $ $ }",
        [
            function.prefix(),
            function.name(),
            interception(settings, "$::intercept!();"),
            function.bare(),
            run,
        ],
    )
}

fn expand_test(settings: &Settings, function: &Function) -> TokenStream {
    let test =
        fill("$::__private::test($)$", [settings.gmp(), builder(settings), settings.calls(Target::Test)]);
    let run = tokens::fill_at(function.result_span(), "$.run($)", [test, function.as_argument()]);
    // `#[should_panic]` demands a function that returns `()`.
    let template = match function.returns_unit() {
        true => "#[::core::prelude::v1::test] $ fn $() { $ $ $; }",
        false => "#[::core::prelude::v1::test] $ fn $() -> ::std::process::ExitCode { $ $ $ }",
    };
    let interception = interception(settings, "$::__private::intercept_in_test!();");
    fill(template, [function.prefix(), function.name(), interception, function.bare(), run])
}

fn builder(settings: &Settings) -> TokenStream {
    fill("$::__private::builder()$", [settings.gmp(), settings.calls(Target::Builder)])
}

/// A program that says `intercept = false` does not define libc's functions at all.
fn interception(settings: &Settings, template: &str) -> TokenStream {
    match settings.is_false("intercept") {
        true => TokenStream::new(),
        false => fill(template, [settings.gmp()]),
    }
}

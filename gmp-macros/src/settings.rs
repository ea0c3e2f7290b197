//! The settings between an attribute's parentheses. Each becomes a call of the method of the same name, so the
//! compiler checks its value.

use crate::attribute::Attribute;
use crate::tokens::{Error, fill, fill_at, is_punct, is_word, stream, unwrapped};
use proc_macro::{Ident, TokenStream, TokenTree};

/// What takes a setting.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    /// `RuntimeBuilder`
    Builder,
    /// The harness of `#[gmp::test]`.
    Test,
    /// The attribute itself.
    Macro,
}

struct Known {
    name: &'static str,
    target: Target,
    /// A value to show in errors. A setting without one is a `bool`, and its name alone means `true`.
    example: Option<&'static str>,
}

const KNOWN: &[Known] = &[
    Known { name: "procs", target: Target::Builder, example: Some("4") },
    Known { name: "stack_size", target: Target::Builder, example: Some("256 << 10") },
    Known { name: "max_threads", target: Target::Builder, example: Some("100") },
    Known { name: "time_slice", target: Target::Builder, example: Some("Duration::from_millis(5)") },
    Known { name: "on_panic", target: Target::Builder, example: Some("gmp::OnPanic::Abort") },
    Known { name: "virtual_threads", target: Target::Builder, example: None },
    Known { name: "intercept", target: Target::Builder, example: None },
    Known { name: "intercept_threads", target: Target::Builder, example: None },
    Known { name: "fake_time", target: Target::Test, example: None },
    Known { name: "no_leaks", target: Target::Test, example: None },
    Known { name: "schedules", target: Target::Test, example: Some("100") },
    Known { name: "crate", target: Target::Macro, example: Some("renamed_gmp") },
];

struct Setting {
    known: &'static Known,
    name: Ident,
    value: Vec<TokenTree>,
}

pub(crate) struct Settings(Vec<Setting>);

impl Settings {
    pub(crate) fn parse(attribute: Attribute, tokens: TokenStream) -> Result<Self, Error> {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let (mut settings, mut rest) = (Self(Vec::new()), &tokens[..]);
        while let [first, after @ ..] = rest {
            let (tail, next) = after.split_at(length_to_comma(after));
            let setting = Setting::parse(attribute, first, tail)?;
            if settings.get(setting.known.name).is_some() {
                return Err(Error::at(first.span(), format!("`{}` is set twice", setting.name)));
            }
            settings.0.push(setting);
            rest = next.get(1..).unwrap_or_default();
        }
        Ok(settings)
    }

    fn get(&self, name: &str) -> Option<&Setting> {
        self.0.iter().find(|setting| setting.known.name == name)
    }

    /// Whether the setting's value is the word `false`.
    pub(crate) fn is_false(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|setting| matches!(&setting.value[..], [only] if is_word(&unwrapped(only), "false")))
    }

    /// The path of the `gmp` crate.
    pub(crate) fn gmp(&self) -> TokenStream {
        self.get("crate").map_or_else(|| fill("::gmp", []), |setting| stream(&setting.value))
    }

    /// `.name(value)` for each setting that `target` takes.
    pub(crate) fn calls(&self, target: Target) -> TokenStream {
        let call = |Setting { name, value, .. }: &Setting| {
            fill_at(name.span(), ".$($)", [TokenTree::from(name.clone()).into(), stream(value)])
        };
        self.0.iter().filter(|setting| setting.known.target == target).map(call).collect()
    }
}

impl Setting {
    /// `tail` is what stands between the name and the next comma.
    fn parse(attribute: Attribute, name: &TokenTree, tail: &[TokenTree]) -> Result<Self, Error> {
        let TokenTree::Ident(name) = unwrapped(name) else {
            return Err(Error::at(name.span(), "expected a setting, such as `procs = 4`"));
        };
        let known = look_up(attribute, &name)?;
        let form = format!("`{name} = {}`", known.example.unwrap_or("false"));
        let value = match tail {
            [] if known.example.is_none() => fill("true", []).into_iter().collect(),
            [equals, value @ ..] if is_punct(equals, '=') && !value.is_empty() => value.to_vec(),
            [other, ..] if !is_punct(other, '=') => {
                return Err(Error::at(other.span(), format!("expected `=` or `,` here, as in {form}")));
            }
            _ => return Err(Error::at(name.span(), format!("`{name}` needs a value, as in {form}"))),
        };
        let is_name = |token: &TokenTree| KNOWN.iter().any(|known| is_word(token, known.name));
        if let Some([next, _]) = value.windows(2).find(|pair| is_name(&pair[0]) && is_lone_equals(&pair[1])) {
            return Err(Error::at(next.span(), format!("expected `,` before `{next}`")));
        }
        Ok(Self { known, name, value })
    }
}

fn is_lone_equals(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Punct(punct) if *punct == '=' && punct.spacing() == proc_macro::Spacing::Alone)
}

fn look_up(attribute: Attribute, name: &Ident) -> Result<&'static Known, Error> {
    let applies = |known: &&Known| known.target != Target::Test || attribute == Attribute::Test;
    let text = name.to_string();
    let message = match KNOWN.iter().find(|known| known.name == text) {
        Some(known) if applies(&known) => return Ok(known),
        Some(_) => format!("`{text}` is a setting of `#[gmp::test]`, and not of {attribute}"),
        None => {
            let names: Vec<_> = KNOWN.iter().filter(applies).map(|known| known.name).collect();
            let hint = match names.iter().map(|name| (edit_distance(name, &text), name)).min() {
                Some((..=2, nearest)) => format!("Did you mean `{nearest}`?"),
                _ => format!("It takes `{}`", names.join("`, `")),
            };
            format!("{attribute} has no setting `{text}`. {hint}")
        }
    };
    Err(Error::at(name.span(), message))
}

/// How many tokens come before the comma that ends a setting. A comma within `::<..>` ends none.
fn length_to_comma(tokens: &[TokenTree]) -> usize {
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate() {
        let follows = |character| index > 0 && is_punct(&tokens[index - 1], character);
        if is_punct(token, '<') && (depth > 0 || follows(':')) {
            depth += 1;
        } else if is_punct(token, '>') && depth > 0 && !follows('-') {
            depth -= 1;
        } else if is_punct(token, ',') && depth == 0 {
            return index;
        }
    }
    tokens.len()
}

/// The Levenshtein distance.
fn edit_distance(from: &str, to: &str) -> usize {
    let mut row: Vec<_> = (0..=to.len()).collect();
    for (done, old) in from.bytes().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], done + 1);
        for (column, new) in to.bytes().enumerate() {
            let best = (diagonal + usize::from(old != new)).min(row[column] + 1).min(row[column + 1] + 1);
            diagonal = std::mem::replace(&mut row[column + 1], best);
        }
    }
    row[to.len()]
}

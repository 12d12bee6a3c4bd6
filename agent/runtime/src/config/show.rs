//! The effective settings, as a config file that gives the same again.

use std::path;

use anyhow::{Context, Result};

use super::{
    Settings,
    layers::{self, Assignment},
};
use crate::text::printable;

/// Where origins start, unless the setting is longer.
const COMMENT_COLUMN: usize = 44;

pub fn show(settings: &Settings) -> Result<String> {
    let args = layers::args_of::<Settings>();
    let mut lines = Vec::new();
    for Assignment { key, values, origin } in &settings.provenance.effective {
        let arg = layers::find(&args, key)?;
        let setting = match &values[..] {
            _ if layers::is_list(arg) => {
                let items: Vec<_> = values.iter().map(|value| quoted(value)).collect();
                format!("{key} = [{}]", items.join(", "))
            }
            [] => format!("# {key} is not set"),
            // The output may be saved in another folder.
            [.., value] if layers::is_path(arg) => {
                let whole = path::absolute(value).with_context(|| format!("{key} is {value:?}"))?;
                format!("{key} = {}", quoted(&whole.to_string_lossy()))
            }
            [.., value] if is_bare(value) => format!("{key} = {value}"),
            [.., value] => format!("{key} = {}", quoted(value)),
        };
        lines.push(format!("{setting:COMMENT_COLUMN$} # {}", printable(origin)));
    }
    Ok(lines.join("\n"))
}

/// `022` is not: TOML has no leading zeros.
fn is_bare(value: &str) -> bool {
    value.parse::<bool>().is_ok() || value.parse::<u32>().is_ok_and(|n| n.to_string() == value)
}

fn quoted(text: &str) -> String {
    if text.contains(['\\', '"']) && !text.contains(|c: char| c == '\'' || c.is_control()) {
        return format!("'{text}'");
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => r"\n".into(),
        _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        _ => c.into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::{file::File, sources::tests::load};

    #[track_caller]
    fn assert_loads_back(settings: Settings) {
        let again = load(&File::of("shown.toml", &show(&settings).unwrap()), &[], &[]).unwrap();
        let [before, after] = [settings, again]
            .map(|settings| format!("{:#?}", Settings { provenance: <_>::default(), ..settings }));
        assert_eq!(before, after);
    }

    #[test]
    fn defaults_and_both_imports_load_back() {
        for (name, text) in [
            ("a.toml", ""),
            ("rqd.conf", include_str!("../../../../tests/fixtures/rqd.conf")),
            ("rqd.yaml", include_str!("../../../../tests/fixtures/rqd.yaml")),
        ] {
            // On Windows a whole path starts with a drive.
            let text = text
                .replace("/var/log/openrqd/", if cfg!(windows) { r"C:\logs\" } else { "/logs/" });
            assert_loads_back(load(&File::of(name, &text), &[], &[]).unwrap());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

        #[test]
        fn any_text_loads_back(text in r#"[0-9a]([ '"\\#\n\t\x1b\x7f\u{85}é0,=]{0,6}[0-9a])?"#) {
            let flags = ["--prolog", &text, "--set-env", &format!("A={text}"), "--log-umask", "022"];
            assert_loads_back(load(&File::of("a.toml", ""), &[], &flags).unwrap());
        }
    }
}

//! Handing text to `cmd.exe`, or to another shell that takes `-c`.

use std::{collections::BTreeMap, path::Path};

use framewarden_supervisor::Spec;
use tokio::process::Command;

/// No AutoRun, no `!NAME!`, and exactly one pair of quotes comes off the text.
const SWITCHES: [&str; 4] = ["/d", "/v:off", "/s", "/c"];

/// `cmd.exe` reads only one line from its command line.
pub fn args(shell: &Path, text: String) -> Vec<String> {
    if !is_cmd(shell) {
        return vec!["-c".into(), text];
    }

    SWITCHES.into_iter().map(String::from).chain([text.trim().into()]).collect()
}

/// Has the shell that `spec.program` names run `text`. One line needs no batch file, in which
/// `%0` would be the file's own name.
pub fn set_text(spec: &mut Spec, text: String) {
    if is_cmd(&spec.program) && text.trim().contains('\n') {
        spec.script = Some(in_ascii(&batch_file(&text), &mut spec.env));
        spec.args = SWITCHES.map(String::from).into();
    } else {
        spec.args = args(&spec.program, text);
    }
}

pub fn command(shell: &Path, text: &str) -> Command {
    let mut command = Command::new(shell);
    let mut args = args(shell, text.into());
    let verbatim = args.pop_if(|_| is_cmd(shell));
    command.args(args);
    if let Some(text) = verbatim {
        command.raw_arg(format!("\"{text}\""));
    }
    command
}

/// Has a program run with exactly these words. Returns whether that is without a shell, which it
/// never is: only `cmd.exe` finds and runs a batch file.
pub fn set_words(spec: &mut Spec, words: Vec<String>) -> bool {
    if !is_cmd(&spec.program) {
        spec.program = "cmd.exe".into();
    }
    set_text(spec, join(&words));
    false
}

fn join(words: &[String]) -> String {
    let Some((program, arguments)) = words.split_first() else { return String::new() };
    // `cmd.exe` finds the program itself, so it has to see those quotes and no others.
    let mut text = quoted(&program.replace('/', r"\"));
    for argument in arguments {
        text.push(' ');
        for character in quoted(argument).chars() {
            text.extend("()%^\"<>&|".contains(character).then_some('^'));
            text.push(character);
        }
    }
    text
}

/// As the C runtime splits a command line: backslashes count only before a quote.
fn quoted(word: &str) -> String {
    if !word.is_empty() && !word.contains([' ', '\t', '"', '&', '(', ')', '^']) {
        return word.into();
    }
    let doubled = |part: &str| format!("{part}{}", &part[part.trim_end_matches('\\').len()..]);
    format!("\"{}\"", word.split('"').map(doubled).collect::<Vec<_>>().join("\\\""))
}

/// `%NAME%` still expands, and `%%i` still loops. A frame has no arguments, so `%06d` is kept.
fn batch_file(text: &str) -> String {
    let mut file = String::from("@echo off\r\n");
    for mut rest in text.lines() {
        while let Some((before, after)) = rest.split_once('%') {
            let closing = after.find('%').filter(|at| is_variable(&after[..*at]));
            let (variable, later) = closing.map_or(("%", after), |at| after.split_at(at + 1));
            file.extend([before, "%", variable]);
            rest = later;
        }
        file.extend([rest, "\r\n"]);
    }
    file
}

/// What stands between two `%`. A batch file would drop the `%d.png b_%` of two patterns as unset.
fn is_variable(text: &str) -> bool {
    let name = text.split(':').next().unwrap_or_default();
    !name.starts_with(|first: char| first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_()".contains(c))
}

/// A batch file is read in the console's code page, which any program in it may change. Variables
/// are not, so they carry the rest of Unicode.
fn in_ascii(text: &str, env: &mut BTreeMap<String, String>) -> String {
    let characters: Vec<_> = text.chars().collect();
    let runs = characters.chunk_by(|a, b| a.is_ascii() == b.is_ascii()).map(String::from_iter);
    let spelt = runs.enumerate().map(|(number, run)| {
        if run.is_ascii() {
            return run;
        }
        env.insert(format!("FRAMEWARDEN_TEXT_{number}"), run);
        format!("%FRAMEWARDEN_TEXT_{number}%")
    });
    spelt.collect()
}

fn is_cmd(shell: &Path) -> bool {
    shell.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("cmd"))
}

/// `cmd.exe` cannot read text without running it.
pub fn mistake(_shell: &Path, _text: &str) -> Option<String> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_file_keeps_patterns_and_expands_variables() {
        let file = batch_file("a_%06d b_%d.png c_%V %A%1 100%\nfor %%i in (x) do echo %%i");
        assert_eq!(
            file,
            "@echo off\r\na_%%06d b_%%d.png c_%%V %A%1 100%%\r\nfor %%i in (x) do echo %%i\r\n"
        );
    }

    #[test]
    fn words_are_quoted_for_the_c_runtime_and_then_for_cmd() {
        let words = ["C:/My Tools/r.exe", r"a b\", r#"say \"x&y""#, "%PATH%", ""].map(String::from);
        assert_eq!(
            join(&words),
            r#""C:\My Tools\r.exe" ^"a b\\^" ^"say \\\^"x^&y\^"^" ^%PATH^% ^"^""#
        );
    }
}

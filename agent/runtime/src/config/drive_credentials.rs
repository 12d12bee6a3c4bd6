//! The file of users and passwords for shares. No message quotes it, since any line may be a password.

use std::{collections::HashMap, path::Path};

use anyhow::{Result, anyhow};
use framewarden_supervisor::host::ShareLogon;
use toml::de::{DeTable, DeValue};

use super::file::File;

/// By server, in lower case. Windows allows one logon to each.
#[derive(Default)]
pub struct DriveCredentials(HashMap<String, ShareLogon>);

impl DriveCredentials {
    pub fn read(path: Option<&Path>) -> Result<Self> {
        path.map_or(Ok(Self::default()), |path| Self::parse(&File::read(path)?))
    }

    pub fn of_server(&self, server: &str) -> Option<&ShareLogon> {
        self.0.get(&server.to_lowercase())
    }

    fn parse(file: &File<'_>) -> Result<Self> {
        let mistake = |offset| {
            anyhow!(
                "{}: expected [SERVER], and below it user = 'NAME' and password = 'TEXT', each in \
                 single quotes",
                file.place(file.line_at(offset))
            )
        };
        let table = DeTable::parse(&file.text)
            .map_err(|error| mistake(error.span().map_or(0, |span| span.start)))?;
        let mut credentials = Self::default();
        credentials.add_servers("", table.get_ref()).map_err(mistake)?;
        Ok(credentials)
    }

    /// TOML takes `[nas.example.com]` for tables within tables. The error is the mistake's offset.
    fn add_servers(&mut self, prefix: &str, table: &DeTable<'_>) -> Result<(), usize> {
        for (name, value) in table {
            let offset = name.span().start;
            let DeValue::Table(inner) = value.get_ref() else {
                // A server's own keys have been read already.
                if self.0.contains_key(prefix.trim_end_matches('.')) {
                    continue;
                }
                return Err(offset);
            };
            let server = format!("{prefix}{}", name.get_ref().trim_matches('\\').to_lowercase());
            if inner.is_empty() || inner.values().any(|value| !value.get_ref().is_table()) {
                self.0.insert(server.clone(), logon(inner).ok_or(offset)?);
            }
            self.add_servers(&format!("{server}."), inner)?;
        }
        Ok(())
    }
}

fn logon(table: &DeTable<'_>) -> Option<ShareLogon> {
    let text = |key: &str| {
        let (_, value) = table.iter().find(|(name, _)| name.get_ref().eq_ignore_ascii_case(key))?;
        // Between double quotes, the \r of "NAS\render" is a carriage return.
        value.get_ref().as_str().filter(|text| !text.contains(char::is_control)).map(String::from)
    };
    Some(ShareLogon { user: text("user")?, password: text("password")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<DriveCredentials> {
        DriveCredentials::parse(&File::of("a.toml", text))
    }

    #[test]
    fn a_server_is_found_however_its_name_is_written() {
        let servers = ["NAS", "nas.example.com", "10.0.0.5", r"'\\other'"];
        let text =
            servers.map(|name| format!("[{name}]\nUser = 'A\\b'\npassword = ' {} '\n", name.len()));
        let credentials = parse(&text.concat()).unwrap();
        let password = |server| credentials.of_server(server).map(|logon| &*logon.password);
        assert_eq!(
            ["nas", "Nas.Example.com", "10.0.0.5", "other", "nas.example"].map(password),
            [Some(" 3 "), Some(" 15 "), Some(" 8 "), Some(" 9 "), None]
        );
        assert_eq!(credentials.of_server("nas").unwrap().user, r"A\b");
    }

    #[test]
    fn a_mistake_gives_its_line_and_never_the_password() {
        for (text, line) in [
            ("[nas]\nuser = 'a'\npassword = hunter2", 3),
            ("[nas]\nuser = 'a'\npassword = \"hunter2\\q\"", 3),
            ("[nas]\nuser = 'a'\nhunter2", 3),
            ("\n[nas]\nuser = \"NAS\\render\"\npassword = 'hunter2'", 2),
            ("[nas]\npassword = 'hunter2'", 1),
            ("password = 'hunter2'", 1),
        ] {
            let why = format!("{:#}", parse(text).err().unwrap());
            assert!(why.starts_with(&format!("a.toml, line {line}: ")), "{why}");
            assert!(!why.contains("hunter2"), "{why}");
        }
    }
}

//! Azure Blob Storage, configured from `AZURE_` variables.

use object_store::azure::{AzureConfigKey, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::client::{HttpConnector, ReqwestConnector};

use super::{Blobs, Cloud, client_options, no_retries, require_static_credentials, settings};
use crate::remote::{checked_endpoint, describe};
use crate::{Environment, Options};

const ACCOUNT: &str = "AZURE_STORAGE_ACCOUNT_NAME";
const KEY: &str = "AZURE_STORAGE_ACCOUNT_KEY";
const SAS: &str = "AZURE_STORAGE_SAS_TOKEN";
const ENDPOINT: &str = "AZURE_STORAGE_ENDPOINT";

pub(crate) fn open(container: &str, options: &Options) -> Result<Cloud<MicrosoftAzure>, String> {
    let variables = options.variables();
    variables.require_single_lines(|name| name.starts_with("AZURE_STORAGE_"))?;
    let variables = with_cli_names(variables);
    require_static_credentials(options, &variables, &[KEY, SAS])?;
    let endpoint = options.endpoint.as_deref().or(variables.get(ENDPOINT));
    let (account, endpoint) = match (variables.get(ACCOUNT), endpoint) {
        (Some(account), Some(endpoint)) => (account, checked_endpoint(endpoint)?),
        (Some(account), None) => {
            (account, checked_endpoint(&format!("https://{account}.blob.core.windows.net"))?)
        }
        // Only a key signs with the account's name.
        (None, Some(endpoint)) if variables.get(KEY).is_none() => ("", checked_endpoint(endpoint)?),
        (None, _) => {
            return Err("set AZURE_STORAGE_ACCOUNT to the storage account that has the container".to_owned());
        }
    };
    let client = client_options(options, Some(&endpoint))?;
    let mut builder =
        MicrosoftAzureBuilder::new().with_client_options(client.clone()).with_retry(no_retries());
    for (key, value) in settings(&variables, "AZURE_") {
        builder = builder.with_config(key, value);
    }
    if let Some(identity_endpoint) = variables.get("IDENTITY_ENDPOINT") {
        builder = builder.with_config(AzureConfigKey::MsiEndpoint, identity_endpoint);
    }
    let url = format!("{endpoint}/{container}").parse().map_err(|error| describe(&error))?;
    // The crate's emulator mode would ignore the endpoint.
    let builder = builder.with_use_emulator(false).with_endpoint(endpoint).with_account(account);
    let store = builder.with_container_name(container).build().map_err(|error| describe(&error))?;
    let blobs = Blobs {
        http: ReqwestConnector::default().connect(&client).map_err(|error| describe(&error))?,
        credentials: store.credentials().clone(),
        account: account.to_owned(),
        url,
    };
    Ok(Cloud { store, blobs: Some(blobs) })
}

/// Adds, under the crate's names, what is set under those of the `az` program.
fn with_cli_names(mut variables: Environment) -> Environment {
    let connection = variables.get("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let field = |name: &str| {
        connection.split(';').find_map(|field| field.trim().strip_prefix(name)?.strip_prefix('='))
    };
    let account = variables.get("AZURE_STORAGE_ACCOUNT").or(field("AccountName"));
    let national_endpoint = account
        .zip(field("EndpointSuffix"))
        .map(|(account, suffix)| format!("https://{account}.blob.{suffix}"));
    let found = [
        (ACCOUNT, account),
        (KEY, variables.get("AZURE_STORAGE_KEY").or(field("AccountKey"))),
        (SAS, field("SharedAccessSignature")),
        (ENDPOINT, field("BlobEndpoint").or(national_endpoint.as_deref())),
    ];
    let added: Vec<(String, String)> = (found.into_iter())
        .filter(|(name, _)| variables.get(name).is_none())
        .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
        .collect();
    variables.0.extend(added);
    variables
}

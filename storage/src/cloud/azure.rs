//! Azure Blob Storage, configured from `AZURE_` variables.

use object_store::azure::{AzureConfigKey, MicrosoftAzure, MicrosoftAzureBuilder};

use super::{Cloud, client_options, no_retries, require_static_credentials, settings};
use crate::remote::{checked_endpoint, describe};
use crate::{Environment, Options};

const ACCOUNT: &str = "AZURE_STORAGE_ACCOUNT_NAME";
const KEY: &str = "AZURE_STORAGE_ACCOUNT_KEY";
const SAS: &str = "AZURE_STORAGE_SAS_TOKEN";
const ENDPOINT: &str = "AZURE_STORAGE_ENDPOINT";

pub(crate) fn open(container: &str, options: &Options) -> Result<Cloud<MicrosoftAzure>, String> {
    let variables = with_cli_names(options.variables());
    require_static_credentials(options, &variables, &[KEY, SAS])?;
    if variables.get(ACCOUNT).is_none() {
        return Err("set AZURE_STORAGE_ACCOUNT to the storage account that has the container".to_owned());
    }
    let endpoint = options.endpoint.as_deref().or(variables.get(ENDPOINT));
    let endpoint = endpoint.map(checked_endpoint).transpose()?;
    let mut builder = MicrosoftAzureBuilder::new()
        .with_client_options(client_options(options, endpoint.as_deref())?)
        .with_retry(no_retries());
    for (key, value) in settings(&variables, "AZURE_") {
        builder = builder.with_config(key, value);
    }
    if let Some(identity_endpoint) = variables.get("IDENTITY_ENDPOINT") {
        builder = builder.with_config(AzureConfigKey::MsiEndpoint, identity_endpoint);
    }
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(endpoint);
    }
    builder.with_container_name(container).build().map(Cloud).map_err(|error| describe(&error))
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

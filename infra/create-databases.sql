-- For psql. Postgres has no CREATE DATABASE IF NOT EXISTS.
SELECT format('CREATE DATABASE %I', name)
FROM unnest(ARRAY['prefect', 'mlflow']) AS name
WHERE name NOT IN (SELECT datname FROM pg_database)
\gexec

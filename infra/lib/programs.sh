# shellcheck shell=sh
# Finds the services' programs, in .tools/ or on the system. The script that sources this sets $infra.
tools=$(dirname "${infra:?}")/.tools

# find_program PROGRAM PACKAGE
find_program() {
    if [ -x "$tools/$2/bin/$1" ]; then echo "$tools/$2/bin/$1"; else command -v "$1"; fi
}

# Debian keeps the server's programs off the PATH.
postgres_folder() {
    for folder in "$tools/postgresql/bin" "$(pg_config --bindir 2>/dev/null)" /usr/lib/postgresql/*/bin; do
        if [ -x "$folder/postgres" ] && [ -x "$folder/initdb" ]; then
            echo "$folder"
            return
        fi
    done
    return 1
}

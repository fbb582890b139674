PREFIX ?= /usr/local
PYTHON_HEADERS := $(shell python -c 'import sysconfig; print(sysconfig.get_path("include"))')
SITE := $(shell python -c 'import sysconfig; print(sysconfig.get_path("platlib", vars={"platbase": "$(PREFIX)"}))')

.PHONY: install

checksum.so: src/module.cpp src/adler.h libadler.so
	$(CXX) -O2 -fPIC -shared -I$(PYTHON_HEADERS) $< -L. -ladler -o $@

libadler.so: src/adler.cu src/adler.h
	nvcc -O2 -Xcompiler=-fPIC -shared $< -lcuda -lz -o $@

install: checksum.so
	install -D libadler.so $(PREFIX)/lib/libadler.so
	install -D checksum.so $(SITE)/checksum.so
